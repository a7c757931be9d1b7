"""Frames whose pixels stay on disk until they are asked for."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from pyvox.cameras import Cameras, Index
from pyvox.data.frames import Frames, Skipped
from pyvox.data.readers.decode import Decoder
from pyvox.data.readers.limits import check_pixels
from pyvox.data.readers.scan import Shot


class StoredFrames(Frames):
    """`color` and `depth` are each decoded on first use, for this selection only, and kept with it."""

    def __init__(
        self, decoder: Decoder, shots: Sequence[Shot], cameras: Cameras, skipped: Sequence[Skipped]
    ) -> None:
        check_pixels("size", *cameras.size)
        self._decoder, self._shots = decoder, shots
        self._decoded: dict[str, Tensor] = {}
        self.cameras, self.names, self.skipped = cameras, tuple(shot.name for shot in shots), tuple(skipped)

    @property
    def color(self) -> Tensor:
        if "color" not in self._decoded:
            with self._decoder.player() as player:
                self._decoded["color"] = self._decoder.color(self._shots, self.size, player).to(self.device)
        return self._decoded["color"]

    @property
    def depth(self) -> Tensor | None:
        if self.has_depth and "depth" not in self._decoded:
            self._decoded["depth"] = self._decoder.depth(self._shots, self.cameras.to("cpu")).to(self.device)
        return self._decoded.get("depth")

    @property
    def has_depth(self) -> bool:
        return self._decoder.depth_size is not None

    def __getitem__(self, index: Index) -> "StoredFrames":
        chosen = self._selection(index)
        shots = self._shots[chosen] if isinstance(chosen, slice) else [self._shots[i] for i in chosen]
        selected = StoredFrames(self._decoder, shots, self.cameras[chosen], self.skipped)
        selected._decoded = {name: images[chosen] for name, images in self._decoded.items()}
        return selected

    def resized(self, size: Sequence[int]) -> "StoredFrames":
        """The same field of view at another (height, width), decoded afresh from the files."""
        cameras = self.cameras.resized(size)
        if cameras.size == self.size:
            return self[:]
        return StoredFrames(self._decoder, self._shots, cameras, self.skipped)

    def to(self, device: torch.device | str) -> "StoredFrames":
        moved = StoredFrames(self._decoder, self._shots, self.cameras.to(device), self.skipped)
        moved._decoded = {name: images.to(device) for name, images in self._decoded.items()}
        return moved

    def _chunks(self, count: int) -> Iterator[Frames]:
        # One player serves every chunk, so that a video is decoded once, from start to end.
        with self._decoder.player() as player:
            for start in range(0, len(self), count):
                part = self[start : start + count]
                color = part._decoded.get("color")
                if color is None:
                    color = self._decoder.color(part._shots, self.size, player).to(self.device)
                yield self._with(color, part.depth, part.cameras, part.names)
