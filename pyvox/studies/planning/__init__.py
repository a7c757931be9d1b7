"""Is there anything to gain, beyond simple rules, in choosing which frames get a depth reading?"""

from torch import Tensor

from pyvox.cameras import Cameras
from pyvox.data.frames import Frames
from pyvox.stream.scene import Scene
from pyvox.studies.planning.study import make_study


def scene_depth(context: Frames, cameras: Cameras) -> Tensor:
    """The learned backend: what the default scene model makes of the context."""
    scene = Scene()
    scene.add(context)
    return scene.view(cameras).depth


STUDY = make_study(model=scene_depth)

__all__ = ["STUDY", "make_study"]
