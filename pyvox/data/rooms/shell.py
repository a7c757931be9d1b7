"""A room's floor, walls, ceiling, doors, windows and lights."""

from math import cos, pi, sin, tan

from pyvox.data.rooms import materials as finish
from pyvox.data.rooms import props
from pyvox.data.rooms.builder import Builder
from pyvox.data.rooms.plan import Opening, Space, Wall, random_point

SEAM = 0.001  # Pieces overlap by this, so that no ray slips between them.


def build_shell(b: Builder, space: Space, is_main: bool) -> None:
    dice = b.dice
    (x0, y0), (x1, y1), margin = space.low, space.high, 2 * (space.thickness + SEAM)
    middle, width, depth = b.at((x0 + x1) / 2, (y0 + y1) / 2), x1 - x0 + margin, y1 - y0 + margin
    middle.box((0, 0, -0.1), (width, depth, 0.1), b.material(finish.flooring, 2))
    _ceiling(middle, width, depth, space.height, may_slope=is_main)
    paper, skirting = b.material(finish.walling, 3), dice.pick((0, 1, 1, 1)) * dice(0.06, 0.16)
    for index, wall in enumerate(space.walls):
        material = paper if dice.chance(0.88) else b.material(finish.walling, 4)
        # Only past an inside corner can a wall run on without entering the room.
        runs_on = sin(space.walls[(index + 1) % len(space.walls)].yaw - wall.yaw) > 0
        _wall(b.at(*wall.start, 0, wall.yaw), wall, space, material, skirting, space.thickness * runs_on)
    for index in range(1 + (is_main and space.area > 18)):
        (x, y), (u, v) = random_point(dice, space.outline), middle.origin[:2]
        spot = b.at(0.6 * u + 0.4 * x, 0.6 * v + 0.4 * y) if index == 0 else b.at(x, y)
        drop = _ceiling_lamp(spot, space.height)
        shadow = dice(0.5, 0.95) if is_main and index == 0 else 0
        spot.light((0, 0, space.height - drop - 0.3), dice(0.35, 1.1) * (1 if shadow else 0.45), shadow)


def _ceiling(b: Builder, width: float, depth: float, height: float, may_slope: bool) -> None:
    dice, white = b.dice, b.material(finish.paint)
    b.box((0, 0, height), (width, depth, 0.1), white if dice.chance(0.9) else b.material(finish.tiles))
    if dice.chance(0.15):
        count, material = dice.count(1, 5), b.material(finish.board)
        size = dice(0.1, 0.35), depth - 0.01, min(dice(0.1, 0.3), height - 2.2)
        for beam in range(count):
            b.box((((beam + 1) / (count + 1) - 0.5) * width, 0, height - size[2]), size, material)
    elif may_slope and dice.chance(0.12):
        side, angle, drop = dice.sign(), dice(0.35, 0.8), min(height - 2.1, 0.25 * depth)
        base = 0, side * (depth - drop / tan(angle)) / 2, height - drop / 2
        b.box(base, (width - 0.01, drop / sin(angle), 0.02), white, turn=(0, -side * angle, 0))


def _ceiling_lamp(b: Builder, height: float) -> float:
    """Returns how far it hangs down."""
    dice, shade = b.dice, b.material(finish.shade)
    if dice.chance(0.25):
        b.box((0, 0, height - 0.05), (dice(0.3, 1.2), dice(0.15, 0.6), 0.05), shade)
        return 0.1
    wide, drop = dice(0.25, 0.55), dice.pick((0, 1)) * dice(0.2, height - 2.0)
    if drop:
        b.column((0, 0, height - drop), 0.007, drop, b.material(finish.metal))
    if drop and dice.chance(0.6):
        b.column((0, 0, height - drop - 0.1), wide / 2, 0.2, shade, dice(0.15, 1))
    else:
        b.blob((0, 0, height - drop), (wide, wide, wide * dice(0.4, 0.9)), shade)
    return drop


def _wall(b: Builder, wall: Wall, space: Space, material: int, skirting: float, overrun: float) -> None:
    trim, thick = b.material(finish.paint, 1), space.thickness

    def panel(start: float, end: float, bottom: float, top: float) -> None:
        size = end - start + 2 * SEAM, thick + 2 * SEAM, top - bottom
        b.box(((start + end) / 2, -thick / 2 - SEAM, bottom), size, material)
        if skirting and bottom < 0 and top > skirting:
            b.box(((start + end) / 2, 0, 0), (end - start, 0.03, skirting), trim)

    done = 0.0
    for opening in wall.openings:
        panel(done, opening.start, -0.05, space.height + 0.05)
        panel(opening.start, opening.end, opening.top, space.height + 0.05)
        if opening.bottom:
            panel(opening.start, opening.end, -0.05, opening.bottom)
        centre = b.at((opening.start + opening.end) / 2, 0, opening.bottom)
        (_window if opening.kind == "window" else _door)(centre, opening, thick)
        done = opening.end
    panel(done, wall.length + overrun, -0.05, space.height + 0.05)


def _frame(b: Builder, y: float, wide: float, tall: float, bar: float, deep: float, material: int) -> None:
    for side in (-1, 1):
        b.box((side * wide / 2, y, 0), (bar, deep, tall), material)
    b.box((0, y, tall - bar / 2), (wide + bar + 0.004, deep + 0.004, bar), material)


def _door(b: Builder, opening: Opening, thick: float) -> None:
    dice, wide, tall = b.dice, opening.end - opening.start, opening.top
    wood = b.material(dice.pick((finish.paint, finish.wood)), 1)
    if opening.kind == "door" or dice.chance(0.6):
        _frame(b, 0, wide + 0.05, tall + 0.025, 0.07, 0.04, wood)
    if opening.kind == "door":
        leaf = b.at(-wide / 2, -dice(0.025, thick - 0.02))
    elif wide < 1.2 and dice.chance(0.3):
        leaf = b.at(-wide / 2, 0.03, 0, dice(0.45, 0.62) * pi)
    else:
        return
    leaf.box((wide / 2, 0, -0.01), (wide + 0.02, 0.04, tall + 0.02), wood)
    leaf.box((wide - 0.11, 0.01, 1.0), (0.12, 0.12, 0.02), b.material(finish.metal))
    for bottom in (0.2, 1.1) if dice.chance(0.5) else ():
        leaf.box((wide / 2, 0, bottom), (wide - 0.28, 0.056, 0.72), wood)


def _window(b: Builder, opening: Opening, thick: float) -> None:
    dice, wide, tall = b.dice, opening.end - opening.start, opening.top - opening.bottom
    white, y = b.material(finish.paint, 1), 0.03 - thick
    b.box((0, 0.005 - thick, -0.01), (wide + 0.02, 0.01, tall + 0.02), b.material(finish.daylight, 1))
    _frame(b, y, wide - 0.04, tall - 0.02, 0.06, 0.04, white)
    panes = max(1, round(wide / dice(0.5, 1.1)))
    for bar in range(1, panes):
        b.box(((bar / panes - 0.5) * wide, y, 0), (0.05, 0.04, tall), white)
    b.box((0, y, tall * dice.pick((0, 0.5, 0.7))), (wide, 0.036, 0.04), white)
    b.box((0, 0, -0.02), (wide + 0.08, dice(0.06, 0.2), 0.03), white)
    if len(b.parts.lights) < 2:
        b.light((0, 0.3, tall / 2), dice(0.1, 0.6))
    if dice.chance(0.25):
        for slat in range(int(min(tall, 1.8) * dice(0.3, 1) / 0.07)):
            b.box((0, 0.03, tall - 0.07 * slat), (wide, 0.06, 0.004), white, turn=(0, 0.9, 0))
    if dice.chance(0.5):
        _curtains(b, wide + 0.35, dice.pick((0.04 - opening.bottom, -0.06)), tall + 0.1)
    elif opening.bottom > 0.6 and dice.chance(0.4):
        fins = int(min(wide, 1.2) / 0.08)
        for fin in range(fins):
            b.box((0.08 * (fin - fins / 2), 0.07, 0.14 - opening.bottom), (0.055, 0.09, 0.52), white)


def _curtains(b: Builder, wide: float, bottom: float, top: float) -> None:
    dice, cloth = b.dice, b.material(finish.fabric)
    b.rod((-wide / 2, 0.11, top), (wide / 2, 0.11, top), 0.012, b.material(finish.metal))
    drawn = dice(0.12, 0.25) if dice.chance(0.7) else 0.5
    for side in (-1, 1):
        x = wide / 2
        while x > wide * (0.5 - drawn):
            fold, turn = dice(0.1, 0.2), dice.around(0.5)
            base = side * (x - fold / 2), dice(0.09, 0.13), bottom
            b.box(base, (fold + 0.05, 0.06, top - bottom), cloth, 0.03, (turn, 0, 0))
            x -= fold * cos(turn)


def decorate_wall(b: Builder, width: float, bottom: float) -> None:
    """Hang something on the wall at y = 0, above `bottom`."""
    dice = b.dice
    kind, z = dice(), max(bottom + 0.15, dice(1.0, 1.5))
    tall = min(width * dice(0.55, 1.3), 2.25 - z)
    if kind < 0.65:
        b.box((0, 0.012, z), (width, 0.03, tall), b.material(finish.board))
        b.box((0, 0.016, z + 0.03), (width - 0.06, 0.03, tall - 0.06), b.material(finish.printed, 10))
    elif kind < 0.85:
        for level in range(dice.count(1, 1 + (z < 1.5))):
            shelf = b.at(0, 0.11, z + 0.35 * level)
            shelf.box((0, 0, -0.025), (width, 0.22, 0.025), b.material(finish.board))
            dice.pick((props.books, props.clutter))(shelf, width, 0.2, 0.3)
    elif kind < 0.93:
        b.box((0, 0.04, z), (width, 0.06, min(tall, 0.58 * width)), b.material(finish.screen))
    else:
        b.rod((0, 0, z + 0.35), (0, 0.04, z + 0.35), min(0.3, width / 2), b.material(finish.plain))
