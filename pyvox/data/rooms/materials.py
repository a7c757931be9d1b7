"""Random surface finishes."""

import colorsys
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from pyvox.data.rooms.dice import Dice

Color = tuple[float, float, float]


class Pattern(IntEnum):
    CLOUDS = 0
    BLOTCHES = 1
    STRIPES = 2
    CHECKS = 3
    TILES = 4


class Material(NamedTuple):
    """As `Material` in csrc/raycast_textures.h."""

    base: Color
    accent: Color
    pattern: Pattern = Pattern.CLOUDS
    scale: tuple[float, float] = (1.5, 1.5)
    detail: float = 0.5
    grain: float = 0.1
    gloss: float = 0.0
    glow: float = 0.0

    def row(self) -> tuple[float, ...]:
        return (*self.base, *self.accent, self.pattern, *self.scale, *self[4:])


def _hsv(hue: float, saturation: float, value: float) -> Color:
    red, green, blue = colorsys.hsv_to_rgb(hue % 1, saturation, value)
    return red * red, green * green, blue * blue


def _dimmed(color: Color, factor: float) -> Color:
    return color[0] * factor, color[1] * factor, color[2] * factor


def _muted(dice: Dice, darkest: float = 0.2) -> Color:
    hue = dice(0.03, 0.14) if dice.chance(0.45) else dice()
    return _hsv(hue, 0.65 * dice() ** 2, dice(darkest, 0.92))


def paint(dice: Dice) -> Material:
    color = _hsv(dice(0.05, 0.2), dice(0, 0.14), dice(0.75, 0.95)) if dice.chance(0.7) else _muted(dice, 0.45)
    return Material(color, _dimmed(color, dice(0.85, 1)), grain=dice(0, 0.08), gloss=dice(0, 0.1))


def wood(dice: Dice) -> Material:
    color = _hsv(dice(0.05, 0.11), dice(0.25, 0.65), dice(0.28, 0.85))
    scale = dice(1, 3), dice(10, 30)
    return Material(color, _dimmed(color, dice(0.45, 0.8)), scale=scale, grain=0.15, gloss=dice(0, 0.4))


def plain(dice: Dice) -> Material:
    color = _muted(dice, 0.12) if dice.chance(0.6) else _hsv(dice(), dice(0.4, 0.85), dice(0.4, 0.9))
    return Material(color, _dimmed(color, 0.85), gloss=dice(0, 0.5))


def metal(dice: Dice) -> Material:
    color = _hsv(0.1, dice(0, 0.15), dice.scale(0.12, 0.8))
    return Material(color, color, gloss=dice(0.3, 1))


def printed(dice: Dice) -> Material:
    scale = dice.scale(2, 14)
    return Material(
        _muted(dice, 0.4),
        plain(dice).base,
        dice.pick(list(Pattern)),
        (scale, scale * dice.pick((1, 1, 0.5, 2))),
        dice(0.15, 0.6),
        dice(0, 0.4),
    )


def fabric(dice: Dice) -> Material:
    if dice.chance(0.25):
        return printed(dice)
    color, scale = _muted(dice), dice(3, 10)
    return Material(color, _dimmed(color, dice(0.6, 0.9)), scale=(scale, scale), grain=dice(0.1, 0.5))


def board(dice: Dice) -> Material:
    return dice.pick((wood, wood, wood, paint, paint, plain))(dice)


def leaf(dice: Dice) -> Material:
    color = _hsv(dice(0.2, 0.38), dice(0.45, 0.8), dice(0.3, 0.6))
    return Material(color, _dimmed(color, 0.4), scale=(9, 9), gloss=0.2)


def tiles(dice: Dice) -> Material:
    color, scale = _muted(dice, 0.45), dice.scale(1.5, 7)
    accent = _dimmed(color, dice(0.3, 0.8))
    if dice.chance(0.15):
        return Material(color, accent, Pattern.CHECKS, (scale / 2, scale / 2), gloss=dice(0, 0.6))
    stretch, shift = dice.pick(((1, 0), (1, 0), (2.5, 0.5)))
    return Material(color, accent, Pattern.TILES, (scale, scale * stretch), shift, dice(0, 0.4), dice(0, 0.6))


def planks(dice: Dice) -> Material:
    return wood(dice)._replace(
        pattern=Pattern.TILES, scale=(dice(0.5, 2), dice(5, 12)), detail=dice(0.2, 0.8)
    )


def flooring(dice: Dice) -> Material:
    return dice.pick((planks, planks, planks, tiles, fabric, fabric))(dice)


def walling(dice: Dice) -> Material:
    if dice.chance(0.75):
        return paint(dice)
    paper = printed(dice)
    return dice.pick((tiles(dice), planks(dice), paper._replace(accent=_dimmed(paper.base, dice(0.5, 0.9)))))


def screen(dice: Dice) -> Material:
    if dice.chance(0.25):
        return printed(dice)._replace(glow=dice(0.2, 1))
    return Material((0.008, 0.008, 0.01), (0.015, 0.015, 0.02), gloss=1)


def shade(dice: Dice) -> Material:
    color = _hsv(dice(0.08, 0.16), dice(0, 0.35), 0.95)
    return Material(color, color, glow=dice.scale(0.05, 2))


def daylight(dice: Dice) -> Material:
    sky = _hsv(0.58, dice(0, 0.25), 1)
    return Material(sky, _muted(dice), dice.pick((Pattern.CLOUDS, Pattern.BLOTCHES)), glow=dice.scale(0.3, 3))


Finish = Callable[[Dice], Material]
