"""Reading RGB-D recordings from disk."""

from pyvox.data.readers.layouts import LAYOUTS, is_scan
from pyvox.data.readers.reading import SkippedFramesWarning, read

__all__ = ["LAYOUTS", "SkippedFramesWarning", "is_scan", "read"]
