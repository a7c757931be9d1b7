"""Fused, differentiable voxel ops for PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

from pyvox.cameras import Cameras
from pyvox.ops.backends import backend
from pyvox.ops.depth_cue import depth_cue
from pyvox.ops.lift import Lifted, lift
from pyvox.ops.render import Rendering, render
from pyvox.ops.reproject import reproject
from pyvox.ops.work import count_work
from pyvox.ops.write import write

__version__ = "0.1.0"

# These load on first use, so that `import pyvox` costs little more than `import torch`.
_LAZY = {
    "fill": "pyvox.ops.fill",
    "Frames": "pyvox.data.frames",
    "read": "pyvox.data.readers",
    "Scene": "pyvox.stream.scene",
    "choose_frames": "pyvox.planning",
}

if TYPE_CHECKING:
    from pyvox.data.frames import Frames
    from pyvox.data.readers import read
    from pyvox.ops.fill import fill
    from pyvox.planning import choose_frames
    from pyvox.stream.scene import Scene

__all__ = [
    "Cameras",
    "Frames",
    "Lifted",
    "Rendering",
    "Scene",
    "backend",
    "choose_frames",
    "count_work",
    "depth_cue",
    "fill",
    "lift",
    "read",
    "render",
    "reproject",
    "write",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'pyvox' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
