"""Ratio or dose: what makes a TreeHeap translator read its two views of a sentence alike?"""

from pyvox.studies.dose.study import STUDY

__all__ = ["STUDY"]
