"""The options that say how to read a scan, for every command that takes one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from pyvox.errors import InputError

Layout = Annotated[str | None, typer.Option(help="The layout, if it is not recognised.")]
Intrinsics = Annotated[
    tuple[float, float, float, float] | None, typer.Option(help="fx fy cx cy, in place of the scan's own.")
]
DepthScale = Annotated[float | None, typer.Option(help="Stored depth units per metre.")]
MinConfidence = Annotated[
    int | None, typer.Option(help="For phone scans, the lowest confidence that is kept: 0, 1 (default) or 2.")
]

_ADVICE = {
    "give depth_scale=": "give --depth-scale ",
    "give intrinsics=(fx, fy, cx, cy)": "give --intrinsics FX FY CX CY",
    "name the layout": "give --layout",
}


@contextmanager
def advice_as_flags() -> Iterator[None]:
    """Spell the reader's advice as the command takes it."""
    try:
        yield
    except InputError as error:
        message = str(error)
        for keyword, flag in _ADVICE.items():
            message = message.replace(keyword, flag)
        raise InputError(message) from error
