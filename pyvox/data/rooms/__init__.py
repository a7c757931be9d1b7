"""Seeded, furnished rooms with exact depth and normals, and hand-held scans of them."""

from pyvox.data.rooms.paths import PATHS
from pyvox.data.rooms.room import Rendering, Room
from pyvox.data.rooms.scans import generate_room, generate_scan, plan_cameras
from pyvox.data.rooms.sensor import SensorModel

__all__ = ["PATHS", "Rendering", "Room", "SensorModel", "generate_room", "generate_scan", "plan_cameras"]
