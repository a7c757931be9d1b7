"""Does a learned controller of fast-weight writes beat the best fixed policy at the same budget?"""

from pyvox.studies.controller.study import STUDY

__all__ = ["STUDY"]
