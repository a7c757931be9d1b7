"""What `pyvox.Scene` asks of the model behind it."""

from typing import Any, NamedTuple, Protocol

from torch import Tensor

from pyvox.cameras import Cameras
from pyvox.data.frames import Frames

Saved = tuple[dict[str, Tensor], dict[str, Any]]  # Tensors, and anything that JSON can hold.


class View(NamedTuple):
    depth: Tensor  # [V,H,W] distance along the ray
    color: Tensor  # [V,3,H,W] in 0..1
    measured: Tensor  # [V,H,W] True where a frame measured this surface; the rest is guessed


class SceneModel(Protocol):
    def add(self, frames: Frames) -> None:
        """Take a few frames, in capture order."""

    def view(self, camera: Cameras) -> View:
        """What one camera would see."""

    def saved(self) -> Saved:
        """Everything needed to go on, weights included. The class's `restore` takes it, and a device."""


def prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The inverse of `prefixed`."""
    return {
        name.removeprefix(f"{prefix}."): t for name, t in tensors.items() if name.startswith(f"{prefix}.")
    }
