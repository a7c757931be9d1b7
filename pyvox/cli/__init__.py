"""The `pyvox` command. Each module here holds one thin command and imports its work on use."""

import importlib
import sys
import warnings

import typer

from pyvox.errors import InputError

COMMANDS = ("demo", "reconstruct", "plan", "train", "study", "calibrate", "info")


def build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="Fused voxel ops for PyTorch: reconstruct RGB-D scans and run the studies.")(
        lambda: None
    )
    for name in COMMANDS:
        app.command(name)(getattr(importlib.import_module(f"pyvox.cli.{name}"), name))
    return app


def main() -> None:
    warnings.formatwarning = lambda message, *_: f"pyvox: {message}\n"  # type: ignore[assignment]
    try:
        build_app()()
    except (InputError, OSError) as error:
        sys.exit(f"pyvox: {error}")
