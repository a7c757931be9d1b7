"""Does one shared state, read by a fixed renderer, predict new views better than a model that sees the query?"""

from pyvox.studies.representation.study import STUDY

__all__ = ["STUDY"]
