"""Small things: clutter, plants and lamps."""

from math import cos, pi, sin, tau

from pyvox.data.rooms import materials as finish
from pyvox.data.rooms.builder import Builder


def _any_material(b: Builder) -> int:
    return b.material(finish.plain, 12) if b.dice.chance(0.7) else b.material(finish.printed, 6)


def carton(b: Builder, width: float, height: float) -> None:
    size = width * b.dice(0.6, 1), width * b.dice(0.4, 0.9), min(height, width * b.dice(0.2, 1.3))
    b.box((0, 0, 0), size, _any_material(b), b.dice.pick((0, 0, 0.15 * width)))


def stack(b: Builder, width: float, height: float) -> None:
    thickness = b.dice(0.01, 0.04)
    for level in range(min(b.dice.count(1, 4), int(height / thickness))):
        size = width * b.dice(0.8, 1), width * 0.7, thickness
        b.box((0, 0, level * thickness), size, _any_material(b), turn=(b.dice.around(0.4), 0, 0))


def bottle(b: Builder, width: float, height: float) -> None:
    radius, tall, material = (
        width * b.dice(0.12, 0.25),
        min(height, width * b.dice(0.9, 1.6)),
        _any_material(b),
    )
    b.column((0, 0, 0), radius, 0.65 * tall, material)
    b.column((0, 0, 0.65 * tall), radius, 0.35 * tall, material, 0.25)


def vessel(b: Builder, width: float, height: float) -> None:
    """A cup, bowl, plate or bin."""
    tall = min(height, width * b.dice.scale(0.1, 1.1))
    b.column((0, 0, 0), width * b.dice(0.18, 0.32), tall, _any_material(b), b.dice(1, 1.6))


def vase(b: Builder, width: float, height: float) -> None:
    tall, material = min(height, width * b.dice(0.8, 1.7)), _any_material(b)
    b.blob((0, 0, 0.35 * tall), (0.7 * width, 0.7 * width, 0.75 * tall), material)
    b.column((0, 0, 0.6 * tall), 0.12 * width, 0.4 * tall, material, 1.5)


def heap(b: Builder, width: float, height: float) -> None:
    """A bag, toy or pile of clothes."""
    material, dice = b.material(finish.fabric, 6), b.dice
    for _ in range(dice.count(1, 4)):
        tall = min(height, width * dice(0.25, 0.8))
        centre = dice.around(0.25 * width), dice.around(0.25 * width), 0.4 * tall
        b.blob(centre, (width * dice(0.5, 1), width * dice(0.4, 0.8), tall), material, (dice(0, pi), 0.3, 0))


def plant(b: Builder, width: float, height: float) -> None:
    dice, green = b.dice, b.material(finish.leaf)
    height = min(height, width * dice(1.6, 3.2))
    pot = height * dice(0.2, 0.3)
    b.column((0, 0, 0), 0.2 * width, pot, _any_material(b), dice(1, 1.5))
    bushy = dice.chance(0.3)
    for _ in range(dice.count(7, 13) if width < 0.35 else dice.count(14, 28)):
        angle, reach = dice(0, tau), width * dice(0.1, 0.45)
        tip = reach * cos(angle), reach * sin(angle), dice(pot * 1.4, height * 0.92)
        long = width * dice(0.3, 0.55)
        size = long, long * dice(0.25, 0.7), long * (0.5 if bushy else 0.04)
        b.blob(tip, size, green, (angle, dice.around(0.6), dice.around(1)))
        if dice.chance(0.5):
            b.rod((0, 0, pot), tip, 0.002 + 0.008 * width, green)


def lamp(b: Builder, width: float, height: float) -> None:
    dice, stem, shade = b.dice, b.material(finish.metal), b.material(finish.shade)
    height = min(height, width * dice(1.8, 2.6) if width < 0.33 else dice(1.3, 1.85))
    hood, lean = min(0.4 * height, width * dice(0.5, 0.9)), dice.pick((0, 0, 0.4 * width))
    b.column((0, 0, 0), 0.32 * width, 0.025, stem)
    b.rod((0, 0, 0), (0, lean, height - hood / 2), dice(0.008, 0.018), stem)
    if dice.chance(0.2):
        b.blob((0, lean, height - hood / 2), (hood, hood, hood), shade)
    else:
        b.column((0, lean, height - hood), 0.5 * width, hood, shade, dice(0.45, 1))


def laptop(b: Builder, width: float, height: float) -> None:
    b.box((0, 0, 0), (width, 0.7 * width, 0.015), b.material(finish.metal))
    size = width, 0.01, min(height, 0.68 * width)
    b.box((0, -0.42 * width, 0), size, b.material(finish.screen), turn=(0, 0.25, 0))


SMALL = (
    carton,
    carton,
    stack,
    stack,
    bottle,
    bottle,
    vessel,
    vessel,
    vessel,
    vase,
    heap,
    plant,
    lamp,
    laptop,
)
ON_SHELVES = (carton, carton, stack, bottle, vessel, vase, heap)
ON_FLOOR = (carton, carton, heap, heap, vessel, vase, stack)


def clutter(b: Builder, width: float, depth: float, headroom: float = 0.6) -> None:
    """Scatter things over the surface centred on the origin."""
    dice = b.dice
    for _ in range(int(min(9.0, 2 + 8 * width * depth) * dice() + 0.6)):
        size = min(dice(0.1, 0.32), 0.9 * depth, 0.9 * width)
        spot = b.at(dice.around((width - size) / 2), dice.around((depth - size) / 2), 0, dice(0, tau))
        dice.pick(SMALL if headroom > 0.5 else ON_SHELVES)(spot, size, headroom)


def books(b: Builder, width: float, depth: float, headroom: float) -> None:
    """A row along the back of the shelf centred on the origin."""
    dice, x = b.dice, -width / 2
    end = x + width * dice(0.4, 1)
    while (step := dice(0.03, 0.13)) < end - x:
        deep = depth * dice(0.6, 0.9)
        size = step - 0.003, deep, min(headroom, dice(0.16, 0.32))
        b.box((x + step / 2, (deep - depth) / 2, 0), size, _any_material(b))
        x += step + (dice(0.05, 0.2) if dice.chance(0.1) else 0)
