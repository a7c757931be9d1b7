"""Furniture. Each function fills a footprint of `width` (x) by `depth` (y), centred on the origin."""

from math import cos, pi, sin, tau

from pyvox.data.rooms import materials as finish
from pyvox.data.rooms import props
from pyvox.data.rooms.builder import Builder
from pyvox.data.rooms.dice import Dice

CORNERS = ((-1, -1), (1, -1), (-1, 1), (1, 1))


def _legs(b: Builder, width: float, depth: float, height: float, thickness: float, material: int) -> None:
    square, splay = b.dice.chance(0.5), b.dice.pick((0, 0.06)) * height
    for side, end in CORNERS:
        x, y = side * (width / 2 - thickness - splay), end * (depth / 2 - thickness - splay)
        if square:
            b.box((x, y, 0), (thickness, thickness, height), material)
        else:
            b.rod((x, y, height), (x + side * splay, y + end * splay, 0), thickness / 2, material, 0.7)


def _cushion(b: Builder, width: float, height: float, lean: float) -> None:
    material, turn = b.material(finish.fabric, 6), (b.dice.around(0.35), lean, b.dice.around(0.2))
    if b.dice.chance(0.5):
        b.box((0, 0, 0), (width, 0.14, height), material, 0.07, turn)
    else:
        b.blob((0, 0, height / 2), (1.15 * width, 0.2, 1.15 * height), material, turn)


def sofa(b: Builder, width: float, depth: float) -> None:
    dice, cloth = b.dice, b.material(b.dice.pick((finish.fabric, finish.fabric, finish.plain)))
    feet, seat, back = dice(0.02, 0.16), dice(0.4, 0.48), dice(0.72, 1.0)
    arm, soft = dice.pick((0, 1, 1, 1, 1)) * min(dice(0.1, 0.26), width / 5), dice(0.02, 0.1)
    _legs(b, width, depth, feet, 0.05, b.material(finish.wood))
    b.box((0, 0, feet), (width - 0.02, depth - 0.04, seat - feet - 0.12), cloth, soft / 2)
    b.box((0, 0.09 - depth / 2, feet), (width - 0.01, 0.18, back - feet - 0.06), cloth, soft)
    arm_top = dice(0.54, 0.7)
    for side in (-1, 1) if arm else ():
        b.box((side * (width - arm) / 2, 0, feet), (arm, depth, arm_top - feet), cloth, soft)
    places = max(1, round((width - 2 * arm) / dice(0.6, 0.9)))
    each, lean = (width - 2 * arm) / places, dice(0.08, 0.3)
    for place in range(places):
        x = (place + 0.5 - places / 2) * each
        b.box((x, 0.06, seat - 0.15), (each, depth - 0.12, 0.16), cloth, soft)
        b.box((x, 0.24 - depth / 2, seat), (each, 0.18, back - seat), cloth, soft + 0.02, (0, lean, 0))
        if dice.chance(0.5):
            spot = b.at(x + dice.around(each / 4), 0.42 - depth / 2, seat - 0.02)
            _cushion(spot, dice(0.34, 0.48), dice(0.3, 0.42), dice(0.25, 0.7))
        elif dice.chance(0.25):
            props.heap(b.at(x, 0.15, seat), dice(0.3, 0.5), 0.25)


def corner_sofa(b: Builder, width: float, depth: float) -> None:
    side, deep = b.dice.sign(), b.dice(0.85, 0.98)
    wing = b.at(side * (width - deep) / 2, deep / 2 - 0.1, 0, side * pi / 2)
    # The same throws give both parts the same cloth and style.
    style = b.dice.count(0, 2**30)
    cloth = b.parts.palette
    b.parts.palette = {kind: [b.material(kind)] * 6 for kind in (finish.fabric, finish.plain, finish.wood)}
    for part, length in ((b.at(0, (deep - depth) / 2), width), (wing, depth - deep + 0.2)):
        part.dice = Dice(style, "sofa")
        sofa(part, length, deep)
    b.parts.palette = cloth


def pouf(b: Builder, width: float, depth: float) -> None:
    cloth, height = b.material(finish.fabric), b.dice(0.33, 0.5)
    if b.dice.chance(0.25):
        b.blob((0, 0, 0.6 * height), (width, depth, 1.5 * height), cloth)
    else:
        b.box((0, 0, 0), (width, depth, height), cloth, b.dice(0.03, 0.2))


def bed(b: Builder, width: float, depth: float) -> None:
    dice, frame, sheet = b.dice, b.material(finish.board), b.material(finish.paint)
    feet, top = dice(0.02, 0.2), dice(0.45, 0.65)
    _legs(b, width, depth, feet, 0.07, frame)
    b.box((0, 0, feet), (width - 0.04, depth, top - feet - 0.2), frame)
    b.box((0, 0.035 - depth / 2, 0), (width, 0.07, dice(0.8, 1.3)), frame, dice(0, 0.03))
    b.box((0, 0, top - 0.22), (width - 0.08, depth - 0.1, 0.22), sheet, 0.06)
    cover, drop = b.material(finish.fabric, 6), dice(0.15, 0.4)
    b.box((0, 0.25, top + 0.05 - drop), (width, depth - 0.5, drop), cover, dice(0.05, 0.12))
    for _ in range(dice.count(0, 5)):
        centre, turn = (dice.around(width / 5), dice(-0.1, 0.5), top + 0.02), (dice(0, pi), 0, 0)
        b.blob(centre, (width * dice(0.4, 0.7), dice(0.2, 0.6), dice(0.1, 0.25)), cover, turn)
    for x in (-width / 4, width / 4) if width > 1.25 else (0,):
        _cushion(b.at(x, 0.3 - depth / 2, top - 0.08), 0.58, 0.4, dice(0.7, 1.45))


def chair(b: Builder, width: float = 0.45, depth: float = 0.45) -> None:
    dice = b.dice
    frame = b.material(dice.pick((finish.board, finish.board, finish.metal)))
    seat, back, leg, pad = dice(0.42, 0.48), dice(0.78, 1.05), dice(0.022, 0.045), dice(0.025, 0.08)
    cover = b.material(finish.fabric) if pad > 0.05 else frame
    _legs(b, width, depth, seat - pad, leg, frame)
    b.box((0, 0, seat - pad), (width, depth, pad), cover, 0.4 * pad)
    y, style = leg - depth / 2, dice.pick(("solid", "solid", "rails", "spindles", "panel"))
    if style == "solid":
        b.box((0, y, seat - 0.03), (width, pad, back - seat), cover, 0.4 * pad, (0, dice(0.03, 0.2), 0))
        return
    posts = dice.count(4, 6) if style == "spindles" else 2
    for post in range(posts):
        b.box(((post / (posts - 1) - 0.5) * (width - 2 * leg), y, seat), (leg, 0.8 * leg, back - seat), frame)
    for rail in range(3 if style == "rails" else 1):
        tall = 0.22 if style == "panel" else 0.06
        b.box((0, y, back + 0.01 - tall - 0.14 * rail), (width - leg, leg, tall), frame)


def swivel_chair(b: Builder, width: float, depth: float) -> None:
    dice, frame, cloth = b.dice, b.material(finish.metal), b.material(finish.fabric)
    seat = dice(0.42, 0.52)
    for spoke in range(5):
        x, y = 0.3 * cos(spoke * tau / 5), 0.3 * sin(spoke * tau / 5)
        b.rod((0, 0, 0.12), (x, y, 0.05), 0.02, frame)
        b.blob((x, y, 0.028), (0.055, 0.055, 0.055), frame)
    b.column((0, 0, 0.1), 0.028, seat - 0.1, frame)
    b.box((0, 0, seat - 0.04), (0.48, 0.47, 0.08), cloth, 0.04)
    b.box((0, -0.25, seat), (0.06, 0.025, 0.3), frame)
    b.box((0, -0.24, seat + 0.12), (0.45, 0.07, dice(0.3, 0.65)), cloth, 0.035, (0, dice(0, 0.2), 0))
    for side in (-0.27, 0.27) if dice.chance(0.6) else ():
        b.box((side, -0.04, seat), (0.02, 0.04, 0.2), frame)
        b.box((side, 0, seat + 0.2), (0.06, 0.28, 0.03), frame, 0.012)


def _table(b: Builder, width: float, depth: float, height: float, is_round: bool = False) -> None:
    dice, top, thick = b.dice, b.material(finish.board), b.dice(0.02, 0.06)
    legs, under = dice.pick((top, top, b.material(finish.metal))), height - thick
    if is_round:
        b.column((0, 0, under), width / 2, thick, top)
        width = depth = 0.68 * width
    else:
        b.box((0, 0, under), (width, depth, thick), top, dice.pick((0, 0, 0.015)))
    if dice.chance(0.6 if is_round else 0.05):
        b.column((0, 0, 0), dice(0.025, 0.09), under, legs)
        b.column((0, 0, 0), 0.4 * min(width, depth), dice(0.02, 0.1), legs, 0.3)
    elif not is_round and dice.chance(0.2):
        for side in (-1, 1):
            b.box((side * (width / 2 - 0.04), 0, 0), (0.035, depth - 0.03, under), legs)
    else:
        _legs(b, width - 0.04, depth - 0.04, under, dice(0.025, 0.075), legs)
        if dice.chance(0.5):
            b.box((0, 0, under - 0.08), (width - 0.1, depth - 0.1, 0.08), legs)
        if height < 0.65 and dice.chance(0.4):
            b.box((0, 0, 0.13), (width - 0.1, depth - 0.1, 0.02), top)
    props.clutter(b.at(0, 0, height), width, depth)


def low_table(b: Builder, width: float, depth: float) -> None:
    is_round = b.dice.chance(0.3)
    _table(b, min(width, depth) if is_round else width, depth, b.dice(0.36, 0.6), is_round)


def dining_set(b: Builder, width: float, depth: float) -> None:
    dice, is_round = b.dice, width < 2.1 and b.dice.chance(0.6)
    depth -= 0.7
    width = depth if is_round else width - 0.5
    _table(b, width, depth, dice(0.72, 0.78), is_round)
    count = dice.count(3, 5) if is_round else max(1, int(width / 0.6))
    if is_round:
        places = [b.at(0, 0, 0, i * tau / count).at(0, -depth / 2) for i in range(count)]
    else:
        along = [(i + 0.5 - count / 2) * width / count for i in range(count)]
        places = [b.at(0, 0, 0, turn).at(x, -depth / 2) for turn in (0, pi) for x in along]
        places += [b.at(0, 0, 0, turn).at(0, -width / 2) for turn in (pi / 2, -pi / 2) if dice.chance(0.4)]
    # The same throws, from a palette of one, make a matching set.
    style, palette = dice.count(0, 2**30), b.parts.palette
    b.parts.palette = {kind: [b.material(kind)] * 3 for kind in (finish.board, finish.metal, finish.fabric)}
    for place in places:
        if dice.chance(0.88):
            spot = place.at(dice.around(0.04), dice(-0.25, 0.08), 0, dice.around(0.6) * dice() ** 2)
            spot.dice = Dice(style, "chair")
            chair(spot)
    b.parts.palette = palette


def _display(b: Builder, width: float) -> None:
    stand, lift = b.material(finish.metal), b.dice(0.05, 0.16)
    b.box((0, 0, 0), (0.4 * width, 0.18, 0.015), stand)
    b.box((0, -0.03, 0), (0.06, 0.03, lift + 0.1), stand)
    b.box((0, 0, lift), (width, 0.035, 0.58 * width), b.material(finish.screen))


def desk(b: Builder, width: float, depth: float) -> None:
    dice, deep, height = b.dice, depth - 0.5, b.dice(0.71, 0.77)
    top = b.at(0, -0.25)
    _table(top, width, deep, height)
    if dice.chance(0.5):
        _cupboard(top.at(dice.sign() * (width / 2 - 0.29), 0), 0.4, deep - 0.1, 0.6)
    for _ in range(dice.count(0, 2)):
        _display(top.at(dice.around(width / 2 - 0.3), -deep / 4, height, dice.around(0.4)), dice(0.45, 0.65))
        top.box((dice.around(0.2), deep / 5, height), (0.42, 0.14, 0.02), b.material(finish.metal))
    seat = b.at(dice.around(0.2), depth / 2 - dice(0.25, 0.5), 0, pi + dice.around(0.9))
    dice.pick((swivel_chair, swivel_chair, chair))(seat, 0.45, 0.45)


def _cupboard(b: Builder, width: float, depth: float, height: float) -> None:
    dice, body, handle = b.dice, b.material(finish.board), b.material(finish.metal)
    front, feet = dice.pick((body, body, b.material(finish.board))), dice.pick((0, 0, 0.12))
    if feet and not b.origin[2]:
        _legs(b, width, depth, feet, 0.04, body)
    b.box((0, -0.015, feet), (width, depth - 0.03, height - feet), body)
    columns = max(1, round(width / dice(0.45, 0.8)))
    rows = dice.count(2, 4) if height < 1.3 and dice.chance(0.5) else 1
    wide, tall = width / columns, (height - feet - 0.04) / rows
    grip = (0.14, 0.03, 0.015) if rows > 1 else (0.015, 0.03, 0.14)
    for column in range(columns):
        x = (column + 0.5) * wide - width / 2
        for row in range(rows):
            z = feet + 0.02 + row * tall
            b.box((x, depth / 2 - 0.02, z), (wide - 0.014, 0.02, tall - 0.014), front)
            b.box((x + (rows == 1) * (-1) ** column * 0.38 * wide, depth / 2, z + 0.55 * tall), grip, handle)


def sideboard(b: Builder, width: float, depth: float) -> None:
    height = b.dice(0.5, 1.15 if width > 0.6 else 0.65)
    _cupboard(b, width, depth, height)
    props.clutter(b.at(0, 0, height), width, depth)


def wardrobe(b: Builder, width: float, depth: float) -> None:
    _cupboard(b, width, depth, b.dice(1.6, 2.2))


def media_unit(b: Builder, width: float, depth: float) -> None:
    height = b.dice(0.35, 0.65)
    b.dice.pick((_cupboard, _cupboard, _shelving))(b, width, depth, height)
    _display(b.at(0, 0, height, b.dice.around(0.1)), min(1.5, width * b.dice(0.6, 0.9)))


def _shelving(b: Builder, width: float, depth: float, height: float) -> None:
    dice, body = b.dice, b.material(finish.board)
    if dice.chance(0.25):
        _legs(b, width + 0.03, depth + 0.03, height, 0.03, b.material(finish.metal))
    else:
        bays = max(1, round(width / dice(0.4, 1)))
        for upright in range(bays + 1):
            b.box(((upright / bays - 0.5) * (width - 0.02), 0, 0), (0.024, depth + 0.004, height), body)
        if dice.chance(0.75):
            b.box((0, 0.005 - depth / 2, 0), (width, 0.01, height), body)
    levels = max(1, round(height / dice(0.3, 0.45)))
    gap = (height - 0.07) / levels
    for level in range(levels + 1):
        b.box((0, 0, 0.05 + level * gap), (width, depth, 0.024), body)
        if level < levels and dice.chance(0.9):
            shelf = b.at(0, 0, 0.074 + level * gap)
            dice.pick((props.books, props.clutter))(shelf, width - 0.06, depth, min(0.45, gap - 0.05))


def bookcase(b: Builder, width: float, depth: float) -> None:
    height = b.dice(0.8, 2.15)
    _shelving(b, width, depth, height)
    if height < 1.6:
        props.clutter(b.at(0, 0, height), width, depth)


def counter(b: Builder, width: float, depth: float) -> None:
    _cupboard(b, width, depth - 0.04, 0.87)
    b.box((0, 0, 0.87), (width + 0.02, depth, 0.04), b.material(b.dice.pick((finish.board, finish.tiles))))
    props.clutter(b.at(0, 0, 0.91), width, depth, 0.45)


def kitchen_run(b: Builder, width: float, depth: float) -> None:
    counter(b, width, depth)
    x, y, steel = b.dice.around(width / 3), 0.1 - depth / 2, b.material(finish.metal)
    b.rod((x, y, 0.9), (x, y, 1.2), 0.014, steel)
    b.rod((x, y, 1.2), (x, y + 0.2, 1.15), 0.012, steel)
    b.box((0, 0.005 - depth / 2, 0.9), (width, 0.01, 0.6), b.material(finish.tiles))
    if b.dice.chance(0.85):
        _cupboard(b.at(0, 0.17 - depth / 2, b.dice(1.3, 1.45)), width * b.dice(0.6, 1), 0.34, 0.75)


def appliance(b: Builder, width: float, depth: float) -> None:
    height, trim = b.dice.pick((0.85, 1.5, 1.85)), b.material(finish.metal)
    b.box((0, 0, 0), (width, depth, height), b.material(finish.paint), 0.025)
    if height < 1:
        b.rod((0, 0, 0.45), (0, depth / 2 + 0.03, 0.45), 0.2, trim)
    else:
        b.box((0.38 * width, depth / 2, 0.5 * height), (0.025, 0.08, 0.45), trim)


def toilet(b: Builder, width: float, depth: float) -> None:
    china = b.material(finish.paint)
    b.box((0, 0.1 - depth / 2, 0.35), (width, 0.2, 0.45), china, 0.04)
    b.column((0, 0.03, 0), 0.13, 0.38, china, 1.3)
    b.blob((0, 0.08, 0.37), (width, depth - 0.16, 0.16), china)


def tub(b: Builder, width: float, depth: float) -> None:
    china = b.material(finish.paint)
    for side in (-1, 1):
        b.box((0, side * (depth / 2 - 0.04), 0), (width, 0.08, 0.55), china, 0.03)
        b.box((side * (width / 2 - 0.05), 0, 0), (0.1, depth, 0.55), china, 0.03)
    b.box((0, 0, 0), (width - 0.05, depth - 0.05, 0.12), china)


def stairs(b: Builder, width: float, depth: float) -> None:
    tread, rail, steps, side = (
        b.material(finish.board),
        b.material(finish.metal),
        int(width / 0.27),
        b.dice.sign(),
    )
    run, y = side * width / steps, depth / 2 - 0.04
    for step in range(steps):
        x, top = (step + 0.5 - steps / 2) * run, 0.18 * (step + 1)
        b.box((x, 0, 0), (abs(run) + 0.002, depth, top), tread)
        b.column((x, y, top), 0.012, 0.85, rail)
    b.rod(((0.5 - steps / 2) * run, y, 1.03), ((steps / 2 - 0.5) * run, y, 0.85 + 0.18 * steps), 0.025, rail)


def coat_stand(b: Builder, width: float, depth: float) -> None:
    dice, frame, height = b.dice, b.material(finish.metal), b.dice(1.2, 1.8)
    b.column((0, 0, 0.3), 0.018, height - 0.3, frame)
    for arm in range(3):
        x, y = width / 2 * cos(arm * tau / 3), depth / 2 * sin(arm * tau / 3)
        b.rod((0, 0, 0.45), (x, y, 0), 0.012, frame)
        b.rod((0, 0, height - 0.2), (0.7 * x, 0.7 * y, height), 0.009, frame)
        if dice.chance(0.5):
            b.blob(
                (x / 2, y / 2, height - 0.55), (0.2, 0.36, 0.9), b.material(finish.fabric, 6), (2 * arm, 0, 0)
            )


def floor_plant(b: Builder, width: float, depth: float) -> None:
    props.plant(b, width, 1.9)


def floor_lamp(b: Builder, width: float, depth: float) -> None:
    props.lamp(b, width, 1.9)


def litter(b: Builder, width: float, depth: float) -> None:
    b.dice.pick(props.ON_FLOOR)(b, width, 0.7)
