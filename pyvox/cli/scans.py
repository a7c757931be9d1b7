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

# The reader's advice, as a flag and as a key.
_ADVICE = {
    "give depth_scale=": ("--depth-scale ", "depth_scale = "),
    "give intrinsics=(fx, fy, cx, cy)": ("--intrinsics FX FY CX CY", "intrinsics = [fx, fy, cx, cy]"),
    "name the layout": ("--layout", "layout"),
}


@contextmanager
def advice_for_commands(table: str | None = None) -> Iterator[None]:
    """Spell the reader's advice as flags, or as keys in this table of a config file."""
    try:
        yield
    except InputError as error:
        message = str(error)
        for advice, (flag, key) in _ADVICE.items():
            message = message.replace(
                advice, f"give --config a file with {table}.{key}" if table else f"give {flag}"
            )
        raise InputError(message) from error
