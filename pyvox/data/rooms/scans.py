"""From a seed to a room, and to a scan of it."""

from collections.abc import Sequence
from functools import lru_cache
from math import radians, tan
from numbers import Integral

import numpy as np
import torch

from pyvox.cameras import Cameras
from pyvox.data.frames import Frames
from pyvox.data.rooms.builder import Builder, Parts
from pyvox.data.rooms.dice import Dice
from pyvox.data.rooms.furnishing import Furnisher
from pyvox.data.rooms.paths import PATHS, plan_poses
from pyvox.data.rooms.plan import draw_plan
from pyvox.data.rooms.room import Room
from pyvox.data.rooms.sensor import SensorModel
from pyvox.data.rooms.shell import build_shell
from pyvox.errors import InputError

MAX_FRAMES = 100_000
MAX_SPEED = 0.5
# Pixel height over width. Resizing never crops, so a 4:3, 3:2, 16:9 or upright image at 4:5 has these.
PIXEL_SHAPES = (1.0, 1.0, 1.0, 0.94, 0.94, 0.94, 0.83, 0.83, 0.7, 0.7, 1.25, 1.67)


@lru_cache(maxsize=256)
def generate_room(seed: int) -> Room:
    """The room with this seed."""
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"a room's seed must be a whole number, 0 or more, got {seed!r}")
    dice, parts = Dice(seed, "room"), Parts()
    spaces = draw_plan(dice)
    for space in spaces:
        build_shell(Builder(dice, parts), space, space is spaces[0])
        Furnisher(Builder(dice, parts), space).furnish(space is spaces[0])
    brightness = dice.scale(0.6, 1.35)
    lights = np.array(parts.lights)
    lights[:, 3:6] *= brightness
    tables = [np.array(table, np.float32) for table in (parts.solid_table(), parts.materials, lights)]
    sights = np.array(parts.sights or [(*spaces[0].outline[0], 1.0)])
    for table in (*tables, sights):
        table.flags.writeable = False  # The cache hands the same room to every caller.
    outlines = [space.outline for space in spaces]
    return Room(tables[0], tables[1], tables[2], brightness * dice(0.22, 0.55), outlines, sights)


def plan_cameras(
    seed: int,
    frames: int = 16,
    size: Sequence[int] = (128, 160),
    *,
    path: str | None = None,
    speed: float | None = None,
    fov: float | None = None,
    take: int = 0,
) -> Cameras:
    """A hand-held path through `generate_room(seed)`. What is left as None is drawn from the seed.

    Args:
        path: "orbit", "pan", "walk" or "tour".
        speed: metres per frame, roughly. The camera turns faster too.
        fov: degrees across the longer side, with square, centred pixels.
        take: another number gives another path and lens in the same room.
    """
    if not isinstance(frames, Integral) or not 1 <= frames <= MAX_FRAMES:
        raise InputError(f"a generated scan has 1 to {MAX_FRAMES:,} frames, got {frames!r}")
    if path is not None and path not in PATHS:
        raise InputError(f"path must be one of {', '.join(PATHS)}, got {path!r}")
    if speed is not None and not 0 < speed <= MAX_SPEED:
        raise InputError(f"speed must be above 0 and at most {MAX_SPEED} metres a frame, got {speed}")
    if fov is not None and not 1 <= fov <= 170:
        raise InputError(f"fov must be from 1 to 170 degrees, got {fov}")
    if not isinstance(take, Integral) or take < 0:
        raise InputError(f"take must be a whole number, 0 or more, got {take!r}")
    try:
        size = Cameras(torch.eye(3), torch.eye(4), size).size
    except ValueError as error:
        raise InputError(str(error)) from error
    poses = torch.tensor(_poses(seed, take, frames, path, speed), dtype=torch.float32)
    return Cameras(_lens(Dice(seed, f"lens {take}"), size, fov), poses, size)


def generate_scan(
    seed: int,
    frames: int = 16,
    size: Sequence[int] = (128, 160),
    sensor: SensorModel | None = None,
    *,
    indices: Sequence[int] | None = None,
    path: str | None = None,
    speed: float | None = None,
    fov: float | None = None,
    take: int = 0,
) -> Frames:
    """The frames along `plan_cameras(...)`: all, or only `indices`. Without a sensor they are exact."""
    cameras = plan_cameras(seed, frames, size, path=path, speed=speed, fov=fov, take=take)
    numbers = list(range(frames) if indices is None else indices)
    if outside := [number for number in numbers if not -frames <= number < frames]:
        raise InputError(f"frame {outside[0]} is out of range for {frames} frames")
    numbers = [range(frames)[number] for number in numbers]
    scan = generate_room(seed).frames(cameras[numbers])
    scan.names = tuple(map(str, numbers))
    return sensor.apply(scan, int(seed) + (int(take) << 64), numbers) if sensor else scan


@lru_cache(maxsize=256)
def _poses(seed: int, take: int, frames: int, path: str | None, speed: float | None) -> np.ndarray:
    dice = Dice(seed, f"path {take}")
    drawn_path = dice.pick(("orbit", "orbit", "pan", "pan", "tour", "tour", "tour", "walk"))
    drawn_speed = dice.scale(0.05, 0.2) if dice.chance(0.85) else dice.scale(0.015, 0.05)
    return plan_poses(generate_room(seed), dice, frames, path or drawn_path, speed or drawn_speed)


def _lens(dice: Dice, size: tuple[int, int], fov: float | None) -> list[list[float]]:
    height, width = size
    shape, shift = (1.0, 0.0) if fov else (dice.pick(PIXEL_SHAPES), 0.02)
    fov = fov or (dice(52, 75) if dice.chance(0.7) else dice(42, 105))
    focal = max(width, height * shape) / 2 / tan(radians(fov) / 2)
    x, y = ((count - 1) / 2 + count * dice.around(shift) for count in (width, height))
    return [[focal, 0, x], [0, focal / shape, y], [0, 0, 1]]
