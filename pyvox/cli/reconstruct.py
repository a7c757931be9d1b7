from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pyvox.cli.scans import DepthScale, Intrinsics, Layout, MinConfidence, advice_for_commands
from pyvox.errors import InputError

if TYPE_CHECKING:
    from pyvox import Frames, Scene

Out = Annotated[Path, typer.Option(help="The folder for the scene, surfaces, results.json and report.html.")]
Device = Annotated[str | None, typer.Option(help="Such as cpu or cuda:1; a GPU if there is one.")]


def reconstruct(
    path: Annotated[Path, typer.Argument(help="A folder of posed RGB-D frames.")],
    out: Out,
    size: Annotated[str, typer.Option(help="HEIGHTxWIDTH to work at, or native.")] = "128x160",
    start: Annotated[int | None, typer.Option(help="The first frame, from 0.")] = None,
    stop: Annotated[int | None, typer.Option(help="The frame to stop before.")] = None,
    stride: Annotated[int, typer.Option(help="Take every so many frames.")] = 1,
    layout: Layout = None,
    intrinsics: Intrinsics = None,
    depth_scale: DepthScale = None,
    min_confidence: MinConfidence = None,
    model: Annotated[str | None, typer.Option(help='"grid", or a file from `pyvox train`.')] = None,
    controller: Annotated[
        str | None,
        typer.Option(help="For a carrier: a controller's file, or off, fuse, complete, all or greedy."),
    ] = None,
    budget: Annotated[
        float | None, typer.Option(help="For a carrier: work units per frame, or milliseconds with --prices.")
    ] = None,
    prices: Annotated[Path | None, typer.Option(help="A table from `pyvox calibrate`.")] = None,
    device: Device = None,
) -> None:
    """Build a scene from a scan, score it on every eighth frame, and export it."""
    import re

    import pyvox
    from pyvox.stream.scene import FILE
    from pyvox.studies.ranks import choose_device

    sides = re.fullmatch(r"(\d+)[x×X, ](\d+)", size)
    if not sides and size != "native":
        raise InputError(f"--size must be HEIGHTxWIDTH, such as 128x160, or native; got {size!r}")
    if not (out / FILE).exists():  # Written first, so without it the others are not ours.
        refuse_to_replace(out)
    with advice_for_commands():
        frames = pyvox.read(
            path,
            (int(sides[1]), int(sides[2])) if sides else None,
            start=start,
            stop=stop,
            stride=stride,
            layout=layout,
            intrinsics=intrinsics,
            depth_scale=depth_scale,
            min_confidence=min_confidence,
        )

    def new_scene() -> "Scene":
        chosen = choose_device(device)
        return pyvox.Scene(model, controller=controller, budget=budget, prices=prices, device=chosen)

    run(frames, out, path.resolve().name, new_scene)


def refuse_to_replace(out: Path) -> None:
    from pyvox.stream.scene import FILE

    for name in (FILE, "mesh.ply", "points.ply", "results.json", "report.html"):
        if (out / name).exists():
            raise InputError(f"{out / name} is other work, and would be replaced; choose another --out")


def run(frames: "Frames", out: Path, name: str, new_scene: Callable[[], "Scene"]) -> None:
    from pyvox.reconstruct import reconstruct
    from pyvox.report.reconstruction import summary

    typer.echo(summary(reconstruct(frames, out, name, new_scene)))
    typer.echo(f"Report: {out / 'report.html'}")
