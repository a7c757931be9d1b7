"""Does measured depth give the carrier geometry that belongs to the scene, and beats a constant?"""

from pyvox.studies.rgbd_evidence.study import STUDY

__all__ = ["STUDY"]
