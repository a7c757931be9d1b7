from pathlib import Path
from typing import Annotated

import typer

from pyvox.cli.scans import advice_for_commands


def study(
    name: Annotated[
        str,
        typer.Argument(
            help="rgbd-evidence, representation, trajectories, controller, planning, world-model or dose."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The run's folder. The same command resumes it.")],
    preset: Annotated[str, typer.Option(help="smoke (seconds), laptop (minutes) or full.")] = "laptop",
    data: Annotated[Path | None, typer.Option(help="Your own data, in place of generated data.")] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of changes to the preset.")] = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. Default: a GPU if any.")] = None,
) -> None:
    """Run a study, and write results.json and report.html."""
    from pyvox.studies import find_study
    from pyvox.studies.runner import run_study

    with advice_for_commands("reader" if name == "planning" else "data.reader"):
        run_study(find_study(name), preset, out, data=data, config_file=config, device=device)
