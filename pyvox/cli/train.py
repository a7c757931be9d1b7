from pathlib import Path
from typing import Annotated

import typer

from pyvox.cli.scans import advice_for_commands


def train(
    out: Annotated[Path, typer.Option(help="The run's folder. The same command resumes it.")],
    model: Annotated[
        str | None,
        typer.Option(help="carrier (default), streaming, controller, or refiner: the model of pyvox.Scene."),
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of changes to the defaults.")] = None,
    data: Annotated[Path | None, typer.Option(help="A folder of scans, in place of generated rooms.")] = None,
    weights: Annotated[Path | None, typer.Option(help="A saved model to start from, or shipped.")] = None,
    device: Annotated[str | None, typer.Option(help="Such as cpu or cuda:1; a GPU if there is one.")] = None,
) -> None:
    """Train a model, and write model.safetensors. Under torchrun, train data-parallel."""
    from pyvox.config import read_config
    from pyvox.errors import InputError
    from pyvox.model.completion.refiner import SHIPPED
    from pyvox.studies.ranks import choose_device
    from pyvox.train import run

    if weights == Path("shipped"):
        if model not in (None, "refiner"):
            raise InputError(f"the shipped weights are a refiner's, but --model is {model}")
        model, weights = "refiner", SHIPPED

    def settings_for(kind: str) -> run.TrainConfig:
        defaults = run.default_config(kind, fine_tuning=weights is not None)
        return defaults if config is None else read_config(config, defaults)

    # The file may name the model, whose defaults then lie under its other keys.
    settings = settings_for(model or settings_for("carrier").model)
    if model not in (None, settings.model):
        raise InputError(f'{config} has model = "{settings.model}", but the options ask for {model}')
    with advice_for_commands("data.reader"):
        history = run.train(settings, out, scans=data, weights=weights, device=choose_device(device))
    if run.is_first_rank():
        for row in history.evaluations:
            figures = ", ".join(f"{name} {row[name]:.4f}" for name in row if name not in ("step", "score"))
            kept = " (kept)" if row["step"] == history.best_step else ""
            typer.echo(f"step {row['step']}: validation {figures}{kept}")
        typer.echo(f"Model: {out / run.MODEL_FILE}")
