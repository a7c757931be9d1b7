"""Sizes past which a recording is refused."""

import os

from pyvox.errors import InputError

MAX_FRAMES = 500_000
MAX_PIXELS = 64_000_000
MAX_TEXT_BYTES = 256 * 2**20


def check_pixels(what: object, height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise InputError(f"{what} is {height}×{width}; an image must have 1 to {MAX_PIXELS:,} pixels")


def check_frames(what: object, count: int) -> None:
    if count > MAX_FRAMES:
        raise InputError(f"{what} has {count:,} frames; the limit is {MAX_FRAMES:,}")


def check_memory(what: object, needed: int) -> None:
    allowed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2
    if needed > allowed:
        raise InputError(
            f"{what} would take {needed / 2**30:,.1f} GiB at once; the limit is half of the memory, "
            f"{allowed / 2**30:.1f} GiB. Use frames.chunks(n), a smaller size or a stride"
        )
