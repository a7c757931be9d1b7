from pathlib import Path
from typing import Annotated

import typer

from pyvox.cli.reconstruct import Device, Out, refuse_to_replace, run

FIRST_ROOM = 900_000  # Beyond the rooms that the shipped model was trained on.


def demo(
    out: Out = Path("out"),
    room: Annotated[int, typer.Option(min=0, help="Which generated room.")] = 0,
    device: Device = None,
) -> None:
    """Reconstruct a generated room, scanned by a noisy sensor. Nothing is downloaded."""
    import pyvox
    from pyvox.data.rooms import SensorModel, generate_scan
    from pyvox.studies.ranks import choose_device

    results = out / "results.json"
    if not (results.is_file() and b'"scan": "generated room ' in results.read_bytes()):
        refuse_to_replace(out)
    frames = generate_scan(FIRST_ROOM + room, 40, sensor=SensorModel(), path="tour", speed=0.12)
    run(frames, out, f"generated room {room}", lambda: pyvox.Scene(device=choose_device(device)))
