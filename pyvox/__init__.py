"""Fused, differentiable voxel ops for PyTorch."""

from pyvox.cameras import Cameras

__all__ = ["Cameras"]
