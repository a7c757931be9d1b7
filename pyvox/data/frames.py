"""Posed colour and depth images."""

import operator
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyvox.cameras import Cameras, Index
from pyvox.data.resample import resize_color, resize_depth
from pyvox.errors import InputError

OPENGL_TO_OPENCV = (1.0, -1.0, -1.0, 1.0)  # Scales the columns of a camera-to-world matrix.
FARTHEST_SCENE = 300.0  # Metres. A median depth beyond this is taken for a wrong unit.


class Skipped(NamedTuple):
    """A frame of a recording that was left out."""

    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


class Frames:
    """V posed images: `color` [V,3,H,W] in 0..1, `depth` [V,H,W] or None, and `cameras`.

    `depth` is distance along the ray in metres, and 0 where there is none.

    Args:
        color: [V,3,H,W] or [V,H,W,3]; floats in 0..1, or uint8.
        depth: [V,H,W] floats in metres, or None. NaN, infinite and negative values become 0.
        cameras: V cameras at the size of the colour or of the depth. The other image, which must show
            the same field of view, is resized to it.
        depth_kind: "ray", or "planar" for depth along the optical axis, as sensors give it.
        axes: "opengl" if the poses have y up and look along -z.
        names: a label for each frame; by default its position.
        skipped: frames of the recording that were left out.

    Tensors that are already in the right form are shared, not copied.
    """

    cameras: Cameras
    names: tuple[str, ...]
    skipped: tuple[Skipped, ...]
    _color: Tensor
    _depth: Tensor | None

    def __init__(
        self,
        color: Tensor | np.ndarray,
        depth: Tensor | np.ndarray | None,
        cameras: Cameras,
        depth_kind: Literal["ray", "planar"] | None = None,
        *,
        axes: Literal["opencv", "opengl"] = "opencv",
        names: Sequence[str] | None = None,
        skipped: Sequence[Skipped] = (),
    ) -> None:
        if not isinstance(cameras, Cameras) or len(cameras.shape) != 1:
            raise InputError(f"cameras must be a Cameras with one view for each frame, got {cameras!r}")
        if axes not in ("opencv", "opengl"):
            raise InputError(f"axes must be 'opencv' or 'opengl', got {axes!r}")
        if depth_kind not in ("ray", "planar") and (depth is not None or depth_kind is not None):
            raise InputError(
                "depth_kind must be 'planar' (along the optical axis, as sensors give it) "
                f"or 'ray' (distance from the camera), got {depth_kind!r}"
            )
        color = _as_color(color, cameras)
        depth = None if depth is None else _as_depth(depth, cameras).to(color.device)
        sizes = {tuple(image.shape[-2:]) for image in (color, depth) if image is not None}
        if cameras.size not in sizes:
            raise InputError(
                f"the cameras are for images of {cameras.size}, but the images are "
                f"{' and '.join(map(str, sorted(sizes)))}; use cameras.resized(size)"
            )
        if len(sizes) == 2 and min(sizes) == max(sizes)[::-1]:
            raise InputError(f"the images are {min(sizes)} and {max(sizes)}; is one transposed or turned?")
        cameras = cameras.to(torch.float32).to(color.device)
        if axes == "opengl":
            poses = cameras.cam_to_world * cameras.cam_to_world.new_tensor(OPENGL_TO_OPENCV)
            cameras = Cameras(cameras.intrinsics, poses, cameras.size)
        if depth is not None:
            depth = resize_depth(depth, cameras.size)
            depth = cameras.to_ray_depth(depth) if depth_kind == "planar" else depth
        self.names = tuple(map(str, range(len(cameras)) if names is None else names))
        if len(self.names) != len(cameras):
            raise InputError(f"there are {len(self.names)} names for {len(cameras)} frames")
        self._color, self._depth = resize_color(color, cameras.size), depth
        self.cameras, self.skipped = cameras, tuple(skipped)

    @property
    def color(self) -> Tensor:
        return self._color

    @property
    def depth(self) -> Tensor | None:
        return self._depth

    @property
    def has_depth(self) -> bool:
        """Whether `depth` is a tensor. Asking decodes nothing."""
        return self._depth is not None

    @property
    def size(self) -> tuple[int, int]:
        return self.cameras.size

    @property
    def device(self) -> torch.device:
        return self.cameras.device

    @staticmethod
    def cat(parts: Sequence["Frames"]) -> "Frames":
        """Join frames of one size. Where only some have depth, the others get zeros."""
        if not parts:
            raise InputError("there are no frames to join")
        cameras = Cameras.cat([part.cameras for part in parts])
        color, depth = torch.cat([part.color for part in parts]), None
        if any(part.has_depth for part in parts):
            depth = torch.cat([p.color[:, 0] * 0 if p.depth is None else p.depth for p in parts])
        joined = parts[0]._with(color, depth, cameras, tuple(name for part in parts for name in part.names))
        joined.skipped = tuple(dict.fromkeys(frame for part in parts for frame in part.skipped))
        return joined

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Index) -> "Frames":
        """Select frames. A single frame keeps its view axis."""
        chosen = self._selection(index)
        depth = None if self.depth is None else self.depth[chosen]
        return self._with(self.color[chosen], depth, self.cameras[chosen], self._names_at(chosen))

    def __iter__(self) -> Iterator["Frames"]:
        for chunk in self.chunks(16):
            yield from (chunk[position] for position in range(len(chunk)))

    def __repr__(self) -> str:
        notes = "" if self.has_depth else ", no depth"
        notes += f", {len(self.skipped)} skipped" if self.skipped else ""
        return f"Frames({len(self)} of {self.size[0]}×{self.size[1]}{notes})"

    def chunks(self, count: int) -> Iterator["Frames"]:
        """The frames in order, at most `count` at a time. A scan on disk is never held whole."""
        if count < 1:
            raise InputError(f"a chunk must hold at least one frame, got {count}")
        return self._chunks(count)

    def resized(self, size: Sequence[int]) -> "Frames":
        """The same field of view at another (height, width)."""
        cameras = self.cameras.resized(size)
        depth = None if self.depth is None else resize_depth(self.depth, cameras.size)
        return self._with(resize_color(self.color, cameras.size), depth, cameras, self.names)

    def to(self, device: torch.device | str) -> "Frames":
        depth = None if self.depth is None else self.depth.to(device)
        return self._with(self.color.to(device), depth, self.cameras.to(device), self.names)

    def _chunks(self, count: int) -> Iterator["Frames"]:
        return (self[start : start + count] for start in range(0, len(self), count))

    def _with(
        self, color: Tensor, depth: Tensor | None, cameras: Cameras, names: tuple[str, ...]
    ) -> "Frames":
        """Frames of the same recording, from parts that need no checks."""
        frames = object.__new__(Frames)
        frames._color, frames._depth, frames.cameras = color, depth, cameras
        frames.names, frames.skipped = names, self.skipped
        return frames

    def _selection(self, index: Index) -> slice | list[int]:
        """An index that tensors accept, and that keeps their view axis."""
        if isinstance(index, slice):
            return index if (index.step or 1) > 0 else list(range(len(self))[index])
        listed = np.asarray(index.cpu() if isinstance(index, Tensor) else index)
        if listed.ndim == 0:
            position = operator.index(listed.item())
            if not -len(self) <= position < len(self):
                raise IndexError(f"frame {position} is out of range for {len(self)} frames")
            return slice(position, position + 1 or None)
        return np.arange(len(self))[listed].tolist() if listed.size else []

    def _names_at(self, chosen: slice | list[int]) -> tuple[str, ...]:
        return self.names[chosen] if isinstance(chosen, slice) else tuple(self.names[i] for i in chosen)


def _tensor(array: Tensor | np.ndarray) -> Tensor:
    if isinstance(array, Tensor):
        return array
    # Torch takes no negative strides, as in bgr[..., ::-1], read-only memory or big-endian numbers.
    array = np.asarray(array)
    return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))


def _as_color(value: Tensor | np.ndarray, cameras: Cameras) -> Tensor:
    given = _tensor(value)
    color = given[None] if given.ndim == 3 and len(cameras) == 1 else given
    if color.ndim != 4 or len(color) != len(cameras) or 3 not in (color.shape[1], color.shape[3]):
        count = len(cameras)
        raise InputError(f"color must be [{count},3,H,W] or [{count},H,W,3], got {list(given.shape)}")
    if color.shape[1] != 3 or color.shape[1:] == (*cameras.size, 3) != (3, *cameras.size):
        color = color.permute(0, 3, 1, 2)
    if color.dtype == torch.uint8:
        return color.contiguous().float().div_(255)
    if not color.is_floating_point():
        raise InputError(f"color must be uint8, or floats in 0..1, got {color.dtype}")
    color = color.float().contiguous()
    low, high = (float(end) for end in color.detach().aminmax()) if color.numel() else (0.0, 1.0)
    if not (low >= -0.01 and high <= 1.01):
        raise InputError(f"color must lie in 0..1, got {low:g} to {high:g}; give 0..255 as uint8")
    return color if low >= 0 and high <= 1 else color.clamp(0, 1)


def _as_depth(value: Tensor | np.ndarray, cameras: Cameras) -> Tensor:
    given = _tensor(value)
    depth = given[None] if given.ndim == 2 and len(cameras) == 1 else given
    if depth.ndim != 3 or len(depth) != len(cameras):
        raise InputError(f"depth must be [{len(cameras)},H,W], got {list(given.shape)}")
    if not depth.is_floating_point():
        raise InputError(
            f"depth must be floats in metres, got {depth.dtype}; for millimetres use depth / 1000"
        )
    depth = depth.float().nan_to_num(0, 0, 0).clamp(min=0).contiguous()
    if 2 * (depth > FARTHEST_SCENE).sum() > (depth > 0).sum():
        raise InputError(
            f"depth must be in metres, but most of it is over {FARTHEST_SCENE:g}; is it in millimetres?"
        )
    return depth
