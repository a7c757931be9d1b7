"""Data sets: named scenes, each a scan in capture order, from generated rooms or a folder."""

import copy
import dataclasses
import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pyvox.data.frames import Frames
from pyvox.data.readers import is_scan, read
from pyvox.data.rooms import SensorModel, generate_room, generate_scan, plan_cameras
from pyvox.errors import InputError

MAX_SCENES = 1_000_000
SEARCH_DEPTH = 3


class Dataset(ABC):
    """Named scenes. Iterating gives the names; `dataset[name]` gives all of a scene's frames."""

    names: tuple[str, ...]

    @abstractmethod
    def length(self, name: str) -> int:
        """How many frames a scene has."""

    @abstractmethod
    def load(self, name: str, indices: Sequence[int] | None = None) -> Frames:
        """A scene's frames as its sensor gave them: all, or only `indices`."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Where the scenes come from, as JSON."""

    def truth(self, name: str, indices: Sequence[int] | None = None) -> Frames:
        """The same frames with the best depth and poses known. Score and supervise with these."""
        return self.load(name, indices)

    def digest(self, name: str, indices: Sequence[int]) -> str:
        """SHA-256 of the frames' content."""
        frames = self.load(name, indices)
        depth = [] if frames.depth is None else [frames.depth]
        return _digest(frames.cameras.intrinsics, frames.cameras.cam_to_world, frames.color, *depth)

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __getitem__(self, name: str) -> Frames:
        return self.load(name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} scenes)"

    def subset(self, names: Iterable[str]) -> Self:
        """The same source, limited to `names`."""
        part = copy.copy(self)
        part.names = tuple(names)
        if unknown := sorted(set(part.names) - set(self.names)):
            raise InputError(f"the data set has no scene named {unknown[0]!r}")
        return part

    def split(self, *, seed: int = 0, **shares: float) -> dict[str, Self]:
        """Share out whole scenes in proportion, e.g. `split(train=24, dev=8)`. No split is left empty."""
        shares = shares or {"train": 0.6, "dev": 0.2, "test": 0.2}
        if not all(0 < share < np.inf for share in shares.values()):
            raise InputError(f"every split needs a share above 0, got {shares}")
        if len(self) < len(shares):
            raise InputError(
                f"splits are by scene, so {', '.join(shares)} need {len(shares)} scenes; found {len(self)}"
            )
        wanted = np.array(list(shares.values())) * len(self) / sum(shares.values())
        counts = np.maximum(1, wanted.astype(int))
        while excess := int(np.sign(counts.sum() - len(self))):
            allowed = counts > excess
            counts[np.where(allowed, excess * (counts - wanted), -np.inf).argmax()] -= excess
        order = np.random.default_rng(seed).permutation(len(self))
        parts = np.split(order, counts.cumsum()[:-1])
        return {
            split: self.subset(self.names[i] for i in np.sort(part))
            for split, part in zip(shares, parts, strict=True)
        }


class GeneratedRooms(Dataset):
    """`count` rooms with seeds from `first` on, rendered on demand. Options are `generate_scan`'s."""

    def __init__(
        self,
        count: int,
        *,
        first: int = 0,
        frames: int = 16,
        size: Sequence[int] = (128, 160),
        sensor: SensorModel | None = None,
        path: str | None = None,
        speed: float | None = None,
    ) -> None:
        if not 1 <= count <= MAX_SCENES or first < 0:
            raise InputError(f"need 1 to {MAX_SCENES:,} rooms from seed 0 or more, got {count} from {first}")
        self.names = tuple(f"room-{seed:06d}" for seed in range(first, first + count))
        self.sensor = sensor
        self._options: dict[str, Any] = {"frames": frames, "size": list(size), "path": path, "speed": speed}

    def seed(self, name: str) -> int:
        """The seed that `generate_room` and `generate_scan` take for this scene."""
        number = name.removeprefix("room-")
        if number == name or not number.isdecimal():
            raise InputError(f"the data set has no scene named {name!r}")
        return int(number)

    def length(self, name: str) -> int:
        return self._options["frames"]

    def load(self, name: str, indices: Sequence[int] | None = None) -> Frames:
        return generate_scan(self.seed(name), sensor=self.sensor, indices=indices, **self._options)

    def truth(self, name: str, indices: Sequence[int] | None = None) -> Frames:
        return generate_scan(self.seed(name), indices=indices, **self._options)

    def digest(self, name: str, indices: Sequence[int]) -> str:
        """SHA-256 of the room and cameras; its pixels differ in the last bit between instruction sets."""
        room = generate_room(self.seed(name))
        cameras = plan_cameras(self.seed(name), **self._options)[list(indices)]
        sensor = dataclasses.astuple(self.sensor) if self.sensor else ()
        return _digest(cameras.intrinsics, cameras.cam_to_world, cameras.size, sensor, *room.tables)

    def describe(self) -> dict[str, Any]:
        return {"source": "rooms", "sensor": self.sensor and dataclasses.asdict(self.sensor), **self._options}


@dataclass(frozen=True)
class ReaderOptions:
    """`pyvox.read`'s, for a config. They apply to every scan."""

    layout: str | None = None
    intrinsics: tuple[float, float, float, float] | None = None
    depth_scale: float | None = None
    min_confidence: int | None = None

    def open(self, path: str | os.PathLike[str], size: Sequence[int]) -> "ScanFolder":
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return ScanFolder(path, size=size, **given)


class ScanFolder(Dataset):
    """One scan, or every scan up to three folders below `path`. Options are `pyvox.read`'s."""

    def __init__(
        self, path: str | os.PathLike[str], *, size: Sequence[int] | None = (128, 160), **options: Any
    ) -> None:
        self.root = Path(path).expanduser().resolve()
        if not self.root.is_dir():
            raise InputError(f"{path} is not a folder")
        self._paths = {
            scan.name if scan == self.root else scan.relative_to(self.root).as_posix(): scan
            for scan in _find_scans(self.root, SEARCH_DEPTH)
        } or {self.root.name: self.root}
        self.names = tuple(self._paths)
        self._options: dict[str, Any] = {"size": size, **options}
        self._scans: dict[str, Frames] = {}
        # With no scan in sight, this raises the reader's account of what is missing.
        self.length(self.names[0])

    def length(self, name: str) -> int:
        return len(self._scan(name))

    def load(self, name: str, indices: Sequence[int] | None = None) -> Frames:
        # Always a new view, so that decoded pixels are not kept alive here.
        return self._scan(name)[slice(None) if indices is None else list(indices)]

    def describe(self) -> dict[str, Any]:
        options = {
            key: Path(value).name if isinstance(value, os.PathLike) else np.asarray(value).tolist()
            for key, value in self._options.items()
        }
        return {"source": "scans", "folder": self.root.name, **options}

    def _scan(self, name: str) -> Frames:
        if name not in self._paths:
            raise InputError(f"{self.root} has no scene named {name!r}")
        if name not in self._scans:
            self._scans[name] = read(self._paths[name], **self._options)
        return self._scans[name]


def open_dataset(
    path: str | os.PathLike[str] | None,
    *,
    rooms: int = 32,
    size: Sequence[int] = (128, 160),
    reader: ReaderOptions | None = None,
    **options: Any,
) -> Dataset:
    """The scans at `path`; with no path, `GeneratedRooms(rooms, **options)`."""
    if path is None:
        return GeneratedRooms(rooms, size=size, **options)
    return (reader or ReaderOptions()).open(path, size)


def _find_scans(folder: Path, depth: int) -> Iterator[Path]:
    if is_scan(folder):
        yield folder
    elif depth:
        for child in sorted(folder.iterdir()):
            if child.is_dir() and not child.name.startswith((".", "__MACOSX", "lost+found")):
                yield from _find_scans(child, depth - 1)


def _digest(*arrays: ArrayLike) -> str:
    digest = hashlib.sha256()
    for array in map(np.asarray, arrays):
        # Rounded, so that the last bit of a sine or of a resize rarely matters.
        digest.update(f"{array.shape}".encode() + np.rint(array * 1024.0).astype("<i8").tobytes())
    return digest.hexdigest()
