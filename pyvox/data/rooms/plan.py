"""Floor plans: a main room of varied outline, and further rooms behind its doorways."""

from dataclasses import dataclass, field
from math import atan2, dist
from typing import Literal, NamedTuple

from pyvox.data.rooms.dice import Dice
from pyvox.data.rooms.room import Outline


class Opening(NamedTuple):
    kind: Literal["doorway", "door", "window"]  # A doorway leads on; a door is shut.
    start: float  # along the wall
    end: float
    bottom: float
    top: float


@dataclass
class Wall:
    """The room lies to the left of the way from `start` to `end`."""

    start: tuple[float, float]
    end: tuple[float, float]
    openings: list[Opening] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.length = dist(self.start, self.end)
        self.yaw = atan2(self.end[1] - self.start[1], self.end[0] - self.start[0])

    def is_blank(self, start: float, end: float, height: float = 9.0) -> bool:
        """Whether no opening reaches into this stretch below `height`."""
        return all(end < o.start or start > o.end or height < o.bottom for o in self.openings)

    def point(self, along: float, inward: float = 0.0) -> tuple[float, float]:
        x, y = ((end - start) / self.length for start, end in zip(self.start, self.end, strict=True))
        return self.start[0] + along * x - inward * y, self.start[1] + along * y + inward * x


class Space:
    """One room of a plan."""

    def __init__(self, outline: Outline, height: float, thickness: float) -> None:
        self.outline, self.height, self.thickness = outline, height, thickness
        self.walls = [Wall(*ends) for ends in zip(outline, outline[1:] + outline[:1], strict=True)]
        xs, ys = zip(*outline, strict=True)
        self.low, self.high = (min(xs), min(ys)), (max(xs), max(ys))
        self.area = sum(w.start[0] * w.end[1] - w.end[0] * w.start[1] for w in self.walls) / 2


def contains(outline: Outline, x: float, y: float) -> bool:
    inside, (x0, y0) = False, outline[-1]
    for x1, y1 in outline:
        if (y0 > y) != (y1 > y) and x < x0 + (y - y0) * (x1 - x0) / (y1 - y0):
            inside = not inside
        x0, y0 = x1, y1
    return inside


def random_point(dice: Dice, outline: Outline) -> tuple[float, float]:
    xs, ys = zip(*outline, strict=True)
    while not contains(outline, *(point := (dice(min(xs), max(xs)), dice(min(ys), max(ys))))):
        pass
    return point


def draw_plan(dice: Dice) -> list[Space]:
    """The main room, then its neighbours."""
    width = dice.scale(3.2, 7.5) if dice.chance(0.92) else dice(7.5, 11)
    depth = max(2.6, width * dice(0.55, 1))
    height = dice(2.35, 2.9) if dice.chance(0.85) else dice(2.9, 4.2)
    main = Space(_outline(dice, width, depth), height, dice(0.06, 0.16))
    spaces, sides = [main], set()
    for _ in range(dice.pick((0, 1, 2, 2, 3, 4))):
        wall = dice.pick(main.walls)
        # Only a wall on the bounding box, and one for each side, is sure to have nothing behind it.
        x, y = wall.point(wall.length / 2, -1e-3)
        side = (x < 0, x > width, y < 0, y > depth)
        if any(side) and side not in sides and wall.length > 2:
            sides.add(side)
            spaces.append(_annex(dice, main, wall))
    for space in spaces:
        _add_doors_and_windows(dice, space)
    return spaces


def _outline(dice: Dice, width: float, depth: float) -> Outline:
    """A rectangle, any of whose corners may be notched or cut off, and whose walls may have a pier."""
    outline: Outline = []
    corners = [(0.0, 0.0), (width, 0.0), (width, depth), (0.0, depth)]
    for index, corner in enumerate(corners):
        back, on = Wall(corner, corners[index - 1]), Wall(corner, corners[(index + 1) % 4])
        share = 0.42 if index == 0 else 0.22
        first, second = (max(0.3, wall.length * share * dice(0.4, 1)) for wall in (back, on))
        change = dice() / (0.45 if index == 0 else 0.14)
        if change < 0.65:
            outline += [back.point(first), on.point(second, first), on.point(second)]
        elif change < 1:
            outline += [back.point(first), on.point(second)]
        else:
            outline.append(corner)
        if index in (1, 2) and dice.chance(0.2):
            start, end, deep = on.length * dice(0.33, 0.45), on.length * dice(0.52, 0.67), dice(0.12, 0.5)
            outline += [on.point(start), on.point(start, deep), on.point(end, deep), on.point(end)]
    return outline


def _annex(dice: Dice, main: Space, wall: Wall) -> Space:
    wide = dice(0.85, 1.1) if dice.chance(0.65) else dice(1.2, min(3.0, wall.length - 0.5))
    start, top = dice(0.2, wall.length - wide - 0.2), dice(2.02, 2.2 if wide < 1.2 else 2.33)
    wall.openings.append(Opening("doorway", start, start + wide, 0, top))
    is_corridor = dice.chance(0.25)
    left = start - 0.15 if is_corridor else dice(0, 0.4) * start
    right = start + wide + 0.15 if is_corridor else wall.length - dice(0, 0.4) * (wall.length - start - wide)
    near, far = -2 * main.thickness, -dice(3, 7) if is_corridor else -dice(1.6, 4.6)
    corners = [wall.point(right, near), wall.point(left, near), wall.point(left, far), wall.point(right, far)]
    annex = Space(corners, main.height, main.thickness)
    annex.walls[0].openings.append(Opening("doorway", right - start - wide, right - start, 0, top))
    return annex


def _add_doors_and_windows(dice: Dice, space: Space) -> None:
    for wall in space.walls:
        if wall.length < 1.5 or wall.openings:
            continue
        for _ in range(1 + int(wall.length / 3)):
            if dice.chance(0.4):
                wide = dice(0.7, min(2.8, wall.length - 0.5))
                bottom = dice(0.7, 1.1) if dice.chance(0.8) else 0.1
                opening = Opening("window", 0, wide, bottom, space.height - dice(0.2, 0.5))
            elif dice.chance(0.3):
                opening = Opening("door", 0, dice(0.75, 0.95), 0, dice(1.98, 2.12))
            else:
                continue
            start = dice(0.2, wall.length - opening.end - 0.2)
            if wall.is_blank(start - 0.3, start + opening.end + 0.3):
                wall.openings.append(opening._replace(start=start, end=start + opening.end))
        wall.openings.sort(key=lambda opening: opening.start)
