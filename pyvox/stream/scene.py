"""`Scene`: frames in, new views out."""

import os
from pathlib import Path
from typing import Any

import torch

from pyvox.cameras import Cameras
from pyvox.data.frames import Frames
from pyvox.errors import InputError
from pyvox.model.carrier import Carrier
from pyvox.model.checkpoint import load_checkpoint, save_checkpoint
from pyvox.model.completion.model import Completion
from pyvox.model.completion.refiner import Refiner
from pyvox.model.fitted_grid import FittedGrid
from pyvox.model.scene_model import SceneModel, View
from pyvox.model.streaming import StreamModel
from pyvox.stream.policies import Policy
from pyvox.stream.prices import PriceTable
from pyvox.stream.streamed_scene import File, StreamedScene

FILE = "scene.safetensors"  # In the folder that `reconstruct` writes.
CHUNK = 16  # Frames that are decoded together.
# By their names in a saved scene.
_MODELS: dict[str, Any] = {"completion": Completion, "grid": FittedGrid, "stream": StreamedScene}

ModelChoice = File | Refiner | Carrier | StreamModel | None


class Scene:
    """A static scene that grows frame by frame.

    Args:
        model: None for the shipped depth-completion model; "grid" for a voxel grid fitted by gradient descent;
            or a model that `pyvox train` made, or its file.
        controller: for a carrier, what chooses its writes: a policy, a trained controller's file, "greedy", or
            one action for every frame: "off", "fuse", "complete" or "all".
        budget: for a carrier, the work units that each frame after the warm-up may cost. What is unspent is kept.
        prices: a table from `pyvox calibrate`, or its file. The budget is then in milliseconds.
        device: where it works. By default, where its first frames are.

    >>> from pyvox.data.rooms import generate_scan
    >>> frames, scene = generate_scan(0), Scene()
    >>> scene.add(frames[:12])
    >>> scene.view(frames[12:].cameras).depth.shape
    torch.Size([4, 128, 160])
    """

    def __init__(
        self,
        model: ModelChoice = None,
        *,
        controller: Policy | File | None = None,
        budget: float | None = None,
        prices: PriceTable | File | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        self.model: SceneModel
        if isinstance(model, Carrier | StreamModel) or (isinstance(model, File) and _holds_a_carrier(model)):
            self.model = StreamedScene.of(model, controller, budget, prices)
        elif any(option is not None for option in (controller, budget, prices)):
            raise InputError(
                "a controller, a budget and prices apply only when the model is a trained carrier"
            )
        else:
            self.model = _scene_model(model)
        self.device = None if device is None else torch.device(device)
        self.frames_added = 0

    @torch.no_grad()
    def add(self, frames: Frames) -> None:
        """Add any number of frames, in capture order. A scan on disk is read a few frames at a time."""
        if not isinstance(frames, Frames):
            raise TypeError(f"frames must be pyvox.Frames, got {type(frames).__name__}")
        self.device = self.device or frames.device
        for chunk in frames.chunks(CHUNK):
            with torch.autocast(self.device.type, enabled=False):
                self.model.add(chunk.to(self.device))
            self.frames_added += len(chunk)

    @torch.no_grad()
    def view(self, cameras: Cameras) -> View:
        """Depth, colour, and which pixels were measured, for cameras of any size and lens."""
        if not isinstance(cameras, Cameras) or len(cameras.shape) != 1:
            raise TypeError(f"cameras must be pyvox.Cameras of one scene, got {cameras!r}")
        if self.device is None or not self.frames_added:
            raise InputError("the scene is empty: add frames before viewing it")
        cameras, count = cameras.to(torch.float32).to(self.device), len(cameras)
        depth = cameras.intrinsics.new_empty(count, *cameras.size)
        out = View(depth, depth.new_empty(count, 3, *cameras.size), torch.empty_like(depth, dtype=torch.bool))
        with torch.autocast(self.device.type, enabled=False):
            for index in range(count):
                for whole, part in zip(out, self.model.view(cameras[index]), strict=True):
                    whole[index] = part[0]
        return out

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file. It holds the model's weights too, so it needs nothing else to open."""
        tensors, state = self.model.saved()
        name = next(name for name, kind in _MODELS.items() if isinstance(self.model, kind))
        save_checkpoint(path, "scene", tensors, {"model": name, "frames": self.frames_added, "state": state})

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: torch.device | str = "cpu") -> "Scene":
        """A saved scene, or the one in a folder from `reconstruct`, ready for more frames or views."""
        _, tensors, metadata = load_checkpoint(Path(path, FILE) if Path(path).is_dir() else path, "scene")
        scene = object.__new__(cls)
        scene.device = torch.device(device)
        try:
            scene.model = _MODELS[metadata["model"]].restore((tensors, metadata["state"]), scene.device)
            scene.frames_added = metadata["frames"]
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is a damaged scene ({error!r})") from error
        return scene


def _holds_a_carrier(path: File) -> bool:
    return path != "grid" and load_checkpoint(path).kind in ("carrier", "streaming")


def _scene_model(model: ModelChoice) -> SceneModel:
    if model == "grid":
        return FittedGrid()
    if model is None or isinstance(model, str | os.PathLike):
        model = Refiner.load() if model is None else Refiner.load(model)
    if not isinstance(model, Refiner):
        raise TypeError(
            f'model must be None, "grid", a trained model or its file, got {type(model).__name__}'
        )
    return Completion(model)
