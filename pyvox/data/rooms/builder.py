"""Collects a room's solids, through nested local frames."""

from dataclasses import dataclass, field
from enum import IntEnum
from math import atan2, cos, dist, hypot, pi, sin

import numpy as np

from pyvox.data.rooms.dice import Dice
from pyvox.data.rooms.materials import Finish

Triple = tuple[float, float, float]
UPRIGHT = (0.0, 0.0, 0.0)


class Shape(IntEnum):
    BOX = 0
    ROUNDED_BOX = 1
    CONE = 2
    ELLIPSOID = 3


@dataclass
class Parts:
    solids: list[tuple[float, ...]] = field(default_factory=list)
    materials: list[tuple[float, ...]] = field(default_factory=list)
    lights: list[tuple[float, ...]] = field(default_factory=list)
    sights: list[Triple] = field(default_factory=list)
    palette: dict[Finish, list[int]] = field(default_factory=dict)

    def solid_table(self) -> np.ndarray:
        """[S,18], as `Solid` in csrc/raycast_solids.h."""
        rows = np.array(self.solids)
        (sin_z, sin_x, sin_y), (cos_z, cos_x, cos_y) = np.sin(rows[:, 3:6].T), np.cos(rows[:, 3:6].T)
        right = np.stack([cos_z, sin_z, 0 * cos_z])
        ahead = np.stack([-sin_z * cos_x, cos_z * cos_x, sin_x])
        up = np.stack([sin_z * sin_x, -cos_z * sin_x, cos_x])
        axes = np.vstack([cos_y * right - sin_y * up, ahead, sin_y * right + cos_y * up]).T
        return np.hstack([rows[:, :3], axes, np.maximum(rows[:, 6:9], 1e-3) / 2, rows[:, 9:]])


class Builder:
    """Adds solids in a frame with z up. A piece stands on its origin, with its back towards -y.

    `turn` is three angles: about z, then about the new x, then about the new y.
    """

    def __init__(self, dice: Dice, parts: Parts, origin: Triple = (0, 0, 0), yaw: float = 0.0) -> None:
        self.dice, self.parts, self.origin, self.yaw = dice, parts, origin, yaw
        self._cos, self._sin = cos(yaw), sin(yaw)

    def world(self, x: float, y: float, z: float = 0.0) -> Triple:
        x0, y0, z0 = self.origin
        return x0 + self._cos * x - self._sin * y, y0 + self._sin * x + self._cos * y, z0 + z

    def at(self, x: float, y: float, z: float = 0.0, yaw: float = 0.0) -> "Builder":
        return Builder(self.dice, self.parts, self.world(x, y, z), self.yaw + yaw)

    def material(self, finish: Finish, variety: int = 3) -> int:
        """One of the room's `variety` materials of this finish, so that furniture comes in sets."""
        known = self.parts.palette.setdefault(finish, [])
        choice = self.dice.count(0, variety - 1)
        if choice < len(known):
            return known[choice]
        known.append(len(self.parts.materials))
        self.parts.materials.append(finish(self.dice).row())
        return known[-1]

    def solid(
        self, shape: Shape, centre: Triple, size: Triple, material: int, turn: Triple, parameter: float = 0.0
    ) -> None:
        self.parts.solids.append(
            (*self.world(*centre), self.yaw + turn[0], turn[1], turn[2], *size, shape, parameter, material)
        )

    def box(
        self, base: Triple, size: Triple, material: int, rounding: float = 0.0, turn: Triple = UPRIGHT
    ) -> None:
        """`base` is the middle of the underside, before any turn about the centre."""
        centre = base[0], base[1], base[2] + size[2] / 2
        radius = min(rounding, 0.49 * min(size)) if rounding else 0.0
        self.solid(Shape.ROUNDED_BOX if radius > 0.002 else Shape.BOX, centre, size, material, turn, radius)

    def column(self, base: Triple, radius: float, height: float, material: int, top: float = 1.0) -> None:
        """A cylinder, or a cone whose top radius is `top` times `radius`."""
        centre, width = (base[0], base[1], base[2] + height / 2), 2 * radius * max(top, 1)
        turn, taper = ((0, pi, 0), 1 / top) if top > 1 else (UPRIGHT, top)
        self.solid(Shape.CONE, centre, (width, width, height), material, turn, taper)

    def blob(self, centre: Triple, size: Triple, material: int, turn: Triple = UPRIGHT) -> None:
        self.solid(Shape.ELLIPSOID, centre, size, material, turn)

    def rod(self, start: Triple, end: Triple, radius: float, material: int, taper: float = 1.0) -> None:
        x, y, z = end[0] - start[0], end[1] - start[1], end[2] - start[2]
        centre = start[0] + x / 2, start[1] + y / 2, start[2] + z / 2
        turn = atan2(x, -y), atan2(hypot(x, y), z), 0.0
        self.solid(Shape.CONE, centre, (2 * radius, 2 * radius, dist(start, end)), material, turn, taper)

    def light(self, position: Triple, strength: float, shadow: float = 0.0) -> None:
        warmth = self.dice(-0.12, 0.25)
        color = strength * (1 + warmth), strength, strength * (1 - 1.4 * warmth)
        self.parts.lights.append((*self.world(*position), *color, shadow))
