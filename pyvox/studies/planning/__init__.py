"""Is there anything to gain, beyond simple rules, in choosing which frames get a depth reading?"""

from pyvox.studies.planning.study import make_study

STUDY = make_study()

__all__ = ["STUDY", "make_study"]
