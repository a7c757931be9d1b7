"""Where furniture goes: against walls, in corners or in the open, clear of doors and of other pieces."""

from collections.abc import Callable
from math import cos, hypot, pi, sin, tau
from typing import NamedTuple

from pyvox.data.rooms import furniture as f
from pyvox.data.rooms import materials as finish
from pyvox.data.rooms.builder import Builder
from pyvox.data.rooms.plan import Space, contains, random_point
from pyvox.data.rooms.shell import decorate_wall

ATTEMPTS = 8


class Piece(NamedTuple):
    build: Callable[[Builder, float, float], None]
    width: tuple[float, float]
    depth: tuple[float, float]
    height: float  # The most that it reaches, things on top aside.
    by_wall: float  # The chance that it stands against a wall.
    front: "Piece | None" = None
    beside: "Piece | None" = None


LOW_TABLE = Piece(f.low_table, (0.7, 1.3), (0.5, 0.8), 0.6, 0.1)
SIDE_TABLE = Piece(f.low_table, (0.4, 0.6), (0.4, 0.55), 0.6, 0.7)
NIGHTSTAND = Piece(f.sideboard, (0.4, 0.55), (0.35, 0.45), 0.65, 1)
SOFA = Piece(f.sofa, (1.5, 2.5), (0.82, 1.02), 0.9, 0.75, LOW_TABLE, SIDE_TABLE)
CORNER_SOFA = Piece(f.corner_sofa, (2.2, 3.0), (1.6, 2.3), 0.9, 0.85, None, SIDE_TABLE)
ARMCHAIR = Piece(f.sofa, (0.72, 1.05), (0.75, 0.92), 0.9, 0.45)
POUF = Piece(f.pouf, (0.4, 0.8), (0.4, 0.7), 0.5, 0.2)
BED = Piece(f.bed, (0.95, 1.9), (2.0, 2.15), 1.1, 1, None, NIGHTSTAND)
CHAIR = Piece(f.chair, (0.42, 0.52), (0.42, 0.5), 0.9, 0.5)
SWIVEL_CHAIR = Piece(f.swivel_chair, (0.6, 0.6), (0.6, 0.6), 1.0, 0.1)
DINING_SET = Piece(f.dining_set, (1.6, 2.7), (1.5, 1.8), 0.9, 0.12)
DESK = Piece(f.desk, (1.1, 1.9), (1.1, 1.3), 0.78, 0.8)
SIDEBOARD = Piece(f.sideboard, (0.7, 1.9), (0.36, 0.52), 1.1, 1)
WARDROBE = Piece(f.wardrobe, (0.8, 2.2), (0.45, 0.62), 2.2, 1)
MEDIA_UNIT = Piece(f.media_unit, (1.0, 2.0), (0.36, 0.48), 1.6, 1)
BOOKCASE = Piece(f.bookcase, (0.6, 1.8), (0.26, 0.4), 2.2, 0.95)
ISLAND = Piece(f.counter, (1.0, 2.0), (0.6, 0.9), 0.95, 0.2, CHAIR)
APPLIANCE = Piece(f.appliance, (0.58, 0.8), (0.58, 0.68), 1.9, 1)
KITCHEN_RUN = Piece(f.kitchen_run, (1.4, 3.2), (0.6, 0.65), 2.2, 1, None, APPLIANCE)
TOILET = Piece(f.toilet, (0.38, 0.42), (0.62, 0.7), 0.8, 1)
TUB = Piece(f.tub, (1.5, 1.8), (0.7, 0.8), 0.6, 1)
STAIRS = Piece(f.stairs, (1.9, 3.2), (0.8, 1.0), 2.2, 1)
COAT_STAND = Piece(f.coat_stand, (0.45, 0.6), (0.45, 0.6), 1.8, 0.8)
PLANT = Piece(f.floor_plant, (0.4, 0.8), (0.5, 0.7), 0.6, 0.85)
LAMP = Piece(f.floor_lamp, (0.34, 0.5), (0.4, 0.5), 0.6, 0.9)
LITTER = Piece(f.litter, (0.25, 0.6), (0.3, 0.5), 0.6, 0.6)

LIVING = (SOFA, MEDIA_UNIT, ARMCHAIR, BOOKCASE, SIDEBOARD, SOFA, POUF, ARMCHAIR)
LOUNGE = (CORNER_SOFA, LOW_TABLE, MEDIA_UNIT, DINING_SET, BOOKCASE, ARMCHAIR, SIDEBOARD, STAIRS)
OPEN_PLAN = (SOFA, DINING_SET, KITCHEN_RUN, MEDIA_UNIT, ARMCHAIR, BOOKCASE, SIDEBOARD)
DINING = (DINING_SET, SIDEBOARD, BOOKCASE, CHAIR, WARDROBE, DINING_SET)
BEDROOM = (BED, WARDROBE, SIDEBOARD, DESK, BOOKCASE, ARMCHAIR, POUF)
OFFICE = (DESK, BOOKCASE, DESK, SIDEBOARD, SWIVEL_CHAIR, WARDROBE, DESK, DINING_SET)
KITCHEN = (KITCHEN_RUN, KITCHEN_RUN, DINING_SET, APPLIANCE, ISLAND, SIDEBOARD)
BATHROOM = (TUB, TOILET, SIDEBOARD, APPLIANCE)
HALL = (SIDEBOARD, STAIRS, COAT_STAND, BOOKCASE, CHAIR)
USES = (LIVING, LIVING, LOUNGE, OPEN_PLAN, DINING, BEDROOM, BEDROOM, OFFICE, OFFICE, KITCHEN)
EXTRAS = (PLANT, PLANT, LAMP, LAMP, LITTER, LITTER, LITTER, LITTER, CHAIR, SIDE_TABLE, POUF, COAT_STAND)


class Footprint:
    """A rectangle on the floor, centred on a builder's origin."""

    def __init__(self, spot: Builder, width: float, depth: float, height: float = 0.0) -> None:
        self.spot, self.height = spot, height
        self.x, self.y, self.radius = *spot.origin[:2], hypot(width, depth) / 2
        self.half_width, self.half_depth = width / 2, depth / 2

    def overlaps(self, other: "Footprint") -> bool:
        if hypot(other.x - self.x, other.y - self.y) > self.radius + other.radius:
            return False
        return not (self._clears(other) or other._clears(self))

    def _clears(self, other: "Footprint") -> bool:
        """Whether one of this rectangle's axes separates the two."""
        x, y, yaw = other.x - self.x, other.y - self.y, self.spot.yaw
        along, across = abs(cos(other.spot.yaw - yaw)), abs(sin(other.spot.yaw - yaw))
        width = self.half_width + other.half_width * along + other.half_depth * across
        depth = self.half_depth + other.half_width * across + other.half_depth * along
        return abs(x * cos(yaw) + y * sin(yaw)) > width or abs(y * cos(yaw) - x * sin(yaw)) > depth


class Furnisher:
    def __init__(self, builder: Builder, space: Space) -> None:
        self.builder, self.dice, self.space = builder, builder.dice, space
        self.pieces: list[Footprint] = []
        self.kept_clear: list[Footprint] = []
        self.walls = [
            Footprint(builder.at(*wall.point(wall.length / 2), 0, wall.yaw), wall.length, 0)
            for wall in space.walls
        ]
        for wall in space.walls:
            for door in (opening for opening in wall.openings if opening.kind != "window"):
                spot = builder.at(*wall.point((door.start + door.end) / 2, 0.5), 0, wall.yaw)
                self.kept_clear.append(Footprint(spot, door.end - door.start + 0.1, 1.0))

    def furnish(self, is_main: bool) -> None:
        dice, area = self.dice, self.space.area
        # Somewhere to stand, whatever else is placed.
        spots = (self.builder.at(*random_point(dice, self.space.outline)) for _ in range(100 * is_main))
        standing = (Footprint(spot, 1.0, 1.0) for spot in spots)
        self.kept_clear += next(([spot] for spot in standing if self._is_indoors(spot)), [])
        use = dice.pick(USES if is_main or (area > 7 and dice.chance(0.7)) else (BATHROOM, HALL, HALL))
        fullness = dice(0.55, 1.3) * (1 if is_main else 0.6)
        for index in range(min(16, round((2.5 + area / 4) * fullness))):
            self._add(use[index % len(use)] if dice.chance(0.85) else dice.pick(dice.pick(USES)))
        for _ in range(min(14, round((2 + area / 4) * fullness * dice(0.3, 1.3)))):
            self._add(dice.pick(EXTRAS))
        if dice.chance(0.55):
            self._add_rug()
        if area > 30 and dice.chance(0.4):
            self._add(Piece(self._pillar, (0.25, 0.5), (0.25, 0.5), 2.2, 0))
        self._decorate_walls()

    def _add(self, piece: Piece) -> None:
        dice = self.dice
        for _ in range(ATTEMPTS):
            width, depth = dice(*piece.width), dice(*piece.depth)
            spot = self._by_wall(piece, width, depth) if dice.chance(piece.by_wall) else self._in_the_open()
            if spot and self._place(piece, spot, width, depth):
                break
        else:
            return
        if (front := piece.front) and dice.chance(0.8):
            wide, deep = dice(*front.width), dice(*front.depth)
            ahead = spot.at(dice.around(0.2), (depth + deep) / 2 + dice(0.25, 0.5), 0, pi + dice.around(0.08))
            self._place(front, ahead, wide, deep)
        for side in (-1, 1):
            if (beside := piece.beside) and dice.chance(0.5):
                wide, deep = dice(*beside.width), dice(*beside.depth)
                self._place(beside, spot.at(side * (width + wide + 0.08) / 2, (deep - depth) / 2), wide, deep)

    def _by_wall(self, piece: Piece, width: float, depth: float) -> Builder | None:
        dice = self.dice
        walls = [wall for wall in self.space.walls if wall.length > width + 0.1]
        if not walls:
            return None
        wall = dice.pick(walls)
        along = width / 2 + 0.04 + (wall.length - width - 0.08) * min(1, max(0, dice(-0.25, 1.25)))
        if not wall.is_blank(along - width / 2, along + width / 2, piece.height - 0.1):
            return None
        askew = dice.around(0.5) if piece.by_wall < 0.6 and width < 1.1 else 0.0
        gap = 0.02 + 0.15 * dice() ** 3 + 0.6 * abs(askew) * width
        return self.builder.at(*wall.point(along, depth / 2 + gap), 0, wall.yaw + askew)

    def _in_the_open(self) -> Builder:
        dice = self.dice
        yaw = dice.count(0, 3) * pi / 2 + dice.around(0.05) if dice.chance(0.7) else dice(0, tau)
        return self.builder.at(*random_point(dice, self.space.outline), 0, yaw)

    def _is_indoors(self, footprint: Footprint) -> bool:
        inside = contains(self.space.outline, footprint.x, footprint.y)
        return inside and not any(map(footprint.overlaps, self.walls))

    def _place(self, piece: Piece, spot: Builder, width: float, depth: float) -> bool:
        footprint = Footprint(spot, width, depth, piece.height)
        if any(map(footprint.overlaps, self.pieces + self.kept_clear)) or not self._is_indoors(footprint):
            return False
        piece.build(spot, width, depth)
        self.pieces.append(footprint)
        if piece.by_wall > 0.9 and width > 0.7:
            self.kept_clear.append(Footprint(spot.at(0, depth / 2 + 0.25), 0.7 * width, 0.45))
        # Larger pieces draw the eye more often.
        spot.parts.sights += [spot.world(0, 0, 0.6 * piece.height)] * (1 + int(1.5 * width * depth + width))
        return True

    def _pillar(self, b: Builder, width: float, depth: float) -> None:
        size = width, depth, self.space.height + 0.4
        b.box((0, 0, -0.2), size, b.material(finish.paint), self.dice.pick((0, width)))

    def _add_rug(self) -> None:
        for _ in range(ATTEMPTS):
            spot, width, depth = self._in_the_open(), self.dice(1.2, 3), self.dice(0.8, 2.2)
            if self._is_indoors(Footprint(spot, width, depth)):
                material = spot.material(self.dice.pick((finish.fabric, finish.printed)), 6)
                spot.box((0, 0, 0), (width, depth, self.dice(0.006, 0.025)), material)
                return

    def _decorate_walls(self) -> None:
        dice, keenness = self.dice, self.dice(0.15, 0.8)
        for wall in self.space.walls:
            along = dice(0.15, 0.8)
            while (end := along + dice.scale(0.3, 1.3)) < wall.length - 0.15:
                if dice.chance(keenness) and wall.is_blank(along - 0.2, end + 0.2):
                    spot = self.builder.at(*wall.point((along + end) / 2), 0, wall.yaw)
                    below = Footprint(spot, end - along, 0.5)
                    taken = max((piece.height for piece in self.pieces if piece.overlaps(below)), default=0)
                    if taken < 1.5:
                        decorate_wall(spot, end - along, taken)
                along = end + dice(0.1, 0.9)
