from pathlib import Path
from typing import Annotated

import typer


def calibrate(
    out: Annotated[Path, typer.Option(help="The price table to write, as JSON.")],
    device: Annotated[str | None, typer.Option(help="Such as cpu or cuda:1; a GPU if there is one.")] = None,
    width: Annotated[int, typer.Option(min=1, max=64, help="Channels of the carrier to be priced.")] = 8,
) -> None:
    """Time the ops on this device, so that a budget can be given in milliseconds."""
    from pyvox.errors import InputError
    from pyvox.stream import calibration
    from pyvox.studies.ranks import choose_device

    if out.is_dir():
        raise InputError(f"--out {out} is a folder; name a file, such as {out / 'prices.json'}")
    chosen = choose_device(device)
    typer.echo(f"Timing on {chosen} for about {calibration.SECONDS} s. Keep the machine idle.", err=True)
    table = calibration.calibrate(chosen, width)
    table.save(out)
    typer.echo(calibration.summary(table))
    typer.echo(f"Prices: {out}")
