from pathlib import Path
from typing import Annotated

import typer

from pyvox.cli.scans import DepthScale, Intrinsics, Layout, advice_for_commands


def plan(
    path: Annotated[Path, typer.Argument(help="A posed scan. The rules of pose and time need no depth.")],
    budget: Annotated[int, typer.Option(help="How many frames to measure.")],
    rule: Annotated[
        str,
        typer.Option(
            help="pose_farthest, uniform, temporal_even, latest, random_seeded, max_uncovered, "
            "max_novelty_3d, greedy_coverage, greedy_fill_distance or greedy_photometric."
        ),
    ] = "pose_farthest",
    measured: Annotated[
        list[int] | None, typer.Option(help="A frame, counted from 0, that is measured already. Repeatable.")
    ] = None,
    seed: Annotated[int, typer.Option(help="For random_seeded.")] = 0,
    out: Annotated[
        Path | None,
        typer.Option(help="The drawing (.png, .svg or .pdf). Default: plan.png, or plan-2.png, ..."),
    ] = None,
    layout: Layout = None,
    intrinsics: Intrinsics = None,
    depth_scale: DepthScale = None,
) -> None:
    """Say which frames deserve a depth reading, and draw them on the camera path."""
    import itertools

    import pyvox
    from pyvox.errors import InputError
    from pyvox.files import atomic_path
    from pyvox.report.path import camera_path

    if out is None:
        names = (Path("plan.png" if number == 1 else f"plan-{number}.png") for number in itertools.count(1))
        out = next(name for name in names if not name.exists())
    if out.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--out must end in .png, .svg or .pdf, got {out}")
    with advice_for_commands():
        frames = pyvox.read(path, layout=layout, intrinsics=intrinsics, depth_scale=depth_scale)
    for frame in frames.skipped:
        typer.echo(f"Left out {frame}", err=True)
    chosen = pyvox.choose_frames(frames, budget, rule, measured=measured or (), seed=seed)
    typer.echo("frame\tname")
    for number in chosen:
        typer.echo(f"{number}\t{frames.names[number]}")
    with atomic_path(out) as temporary:
        camera_path(frames.cameras, {"measured already": measured or (), "to measure": chosen}).savefig(
            temporary, dpi=150
        )
    typer.echo(f"Drawn in {out}", err=True)
