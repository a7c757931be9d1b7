"""Do fast-weight writes help, and does it matter which are made, and in what order?"""

from pyvox.studies.trajectories.study import STUDY

__all__ = ["STUDY"]
