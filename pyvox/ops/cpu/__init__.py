"""Launchers of the C++ kernels. pyvox.ops.calls states what every launcher may assume."""

from torch import Tensor

from pyvox.ops.calls import Views


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def geometry(views: Views) -> tuple[int, ...]:
    """The leading arguments of every kernel that projects points."""
    return views.points.data_ptr(), views.intrinsics.data_ptr(), views.cam_to_world.data_ptr(), *views[3:]
