"""Colour frames from a video file, through PyAV."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyvox.data.readers.limits import check_frames, check_pixels
from pyvox.data.readers.scan import VideoFrame
from pyvox.data.resample import Size
from pyvox.errors import InputError


@contextmanager
def _open(path: Path) -> Iterator[tuple[Any, Any]]:
    try:
        import av
    except ImportError:
        raise InputError(f"{path} is a video, which needs PyAV: pip install av") from None
    try:
        # Naming the format keeps FFmpeg from following a playlist that poses as a video.
        with av.open(str(path.absolute()), format="mp4") as container:
            if not container.streams.video:
                raise InputError(f"{path} holds no video")
            stream = container.streams.video[0]
            check_pixels(path, stream.height, stream.width)
            yield container, stream
    except av.FFmpegError as error:
        raise InputError(f"{path} is truncated or damaged: {error.strerror}") from None


def read_size(path: Path) -> Size:
    with _open(path) as (_, stream):
        return stream.height, stream.width


def index(path: Path, expected: int) -> dict[int, VideoFrame]:
    """The frames of a video that should have `expected` of them, by number. Nothing is decoded."""
    with _open(path) as (container, stream):
        check_frames(path, stream.frames)
        packets = sorted(
            (packet.pts, packet.is_keyframe, packet.is_discard)
            for packet in container.demux(stream)
            if packet.pts is not None and not packet.is_corrupt
        )
        if len(packets) < max(stream.frames, 1):
            raise InputError(f"{path} is truncated: it holds {len(packets)} of {stream.frames} frames")
    times = np.array([time for time, _, _ in packets])
    numbers = np.arange(len(times))
    if len(times) != expected and len(times) > 1:
        # A dropped frame leaves a gap in time, so counting would shift all that follow it.
        steps = (times - min(times[0], 0)) / max(np.diff(times).min(), 1)
        numbers = steps.round().astype(int)
        if np.abs(steps - numbers).max() > 0.25 or numbers[-1] >= max(expected, len(times)):
            raise InputError(
                f"{path} has {len(times)} frames for {expected} poses, and its timing does not show which "
                "belong together; use the video as the app wrote it"
            )
    keyframes = [time for time, key, _ in packets if key] or [packets[0][0]]
    return {
        int(number): VideoFrame(path, time, keyframes[max(bisect_right(keyframes, time) - 1, 0)])
        for number, (time, _, hidden) in zip(numbers, packets, strict=True)
        if not hidden
    }


class Player:
    """An open video, which decodes onwards and seeks only to go back or to skip to a keyframe."""

    def __init__(self, container: Any, stream: Any) -> None:
        from av.video.reformatter import VideoReformatter

        stream.thread_type, stream.thread_count = "AUTO", min(torch.get_num_threads(), 16)
        self._container, self._stream, self._scaler = container, stream, VideoReformatter()
        self._frames: Iterator[Any] = iter(())
        self._current: Any = None
        # In ticks. Decoding these few frames costs less than refilling the decoder after a seek.
        self._near = int(4 / ((stream.average_rate or 30) * stream.time_base))

    def read(self, wanted: VideoFrame, size: Size) -> np.ndarray:
        """[H,W,3] uint8."""
        if self._current is None or not wanted.keyframe - self._near <= self._current.pts <= wanted.time:
            self._container.seek(wanted.keyframe, stream=self._stream)
            self._frames, self._current = self._container.decode(self._stream), None
        while self._current is None or self._current.pts != wanted.time:
            self._current = next(self._frames, None)
            if self._current is None or self._current.pts > wanted.time:
                raise InputError(f"{wanted.path} is truncated or damaged: a frame cannot be decoded")
        scaled = self._scaler.reformat(self._current, size[1], size[0], "rgb24", interpolation="AREA")
        return scaled.to_ndarray()


@contextmanager
def play(path: Path) -> Iterator[Player]:
    with _open(path) as (container, stream):
        yield Player(container, stream)
