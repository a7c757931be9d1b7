"""The figures of docs/scene.md.

python -m benchmarks.scene_quality accuracy SCAN... [--model FILE]
python -m benchmarks.scene_quality ablation SCAN...
python -m benchmarks.scene_quality memory
"""

from pathlib import Path

import numpy as np
import torch
import typer

import pyvox
from pyvox.data.rooms import SensorModel, generate_scan
from pyvox.evaluate.metrics import absrel, psnr
from pyvox.model.classical import ReprojectAndFill
from pyvox.model.completion.refiner import Refiner, RefinerConfig
from pyvox.model.keyframes import make_keyframes
from pyvox.train.data import DataConfig
from pyvox.train.loop import Optimization, fit, seeded
from pyvox.train.refiner import ExamplePool, RefinerRecipe

CONTEXTS, QUERIES = ([0, 5, 10], list(range(12))), (13, 15)
app = typer.Typer()


def load(scans):
    lazy = {path.name: pyvox.read(path, size=(128, 160)) for path in scans}
    return {name: pyvox.Frames(scan.color, scan.depth, scan.cameras, "ray") for name, scan in lazy.items()}


def scores(frames, context, model):
    """Mean AbsRel and PSNR of the scene and the baseline, over every 16-frame window at stride 4, both ways."""
    rows = []
    for start in range(0, len(frames) - 15, 4):
        for window in (frames[start : start + 16], frames[start : start + 16][::-1]):
            scene = pyvox.Scene(model)
            scene.add(window[context])
            methods = scene, ReprojectAndFill(make_keyframes(window[context]))
            for query in (window[index] for index in QUERIES):
                views = [method.view(query.cameras) for method in methods]
                rows.append(
                    [[absrel(v.depth, query.depth).item(), psnr(v.color, query.color).item()] for v in views]
                )
    return np.mean(rows, 0).T


@app.command()
def accuracy(scans: list[Path], model: Path | None = None):
    print("| Scan | Views | AbsRel | Baseline | Ratio | PSNR | Baseline |\n|---|--:|--:|--:|--:|--:|--:|")
    loaded = load(scans)
    for context in CONTEXTS:
        ratios = []
        for name, frames in loaded.items():
            (ours, theirs), decibels = scores(frames, context, model)
            ratios.append(ours / theirs)
            cells = (
                f"{ours:.4f}",
                f"{theirs:.4f}",
                f"{ratios[-1]:.2f}",
                *(f"{value:.1f}" for value in decibels),
            )
            print(f"| `{name}` | {len(context)} | {' | '.join(cells)} |")
        print(f"| **Mean** | {len(context)} | | | **{np.mean(ratios):.2f}** | | |")


@app.command()
def ablation(scans: list[Path], rooms: int = 400, steps: int = 800):
    """Short runs on the same examples from the same initial weights, each without one kind of clue."""
    data = DataConfig({"train": rooms, "validation": 48}, (128, 160)).open(None, ("train", "validation"))
    pool, loaded = ExamplePool(data, 4e9), load(scans)
    print("| Without | Generated rooms | Scans, 3 views | Scans, 12 views |\n|---|--:|--:|--:|")
    for without in ((), ("planes",), ("free space",), ("wide canvas",), ("subpixels",)):
        with seeded(0):
            job = RefinerRecipe().job(Refiner(RefinerConfig(without=without)), pool, torch.device("cpu"))
        last = fit(
            job.model, job.loss, Optimization(steps, 3e-3, "cosine", 30), evaluate=job.validate
        ).evaluations[-1]
        ratios = [last["absrel"] / last["absrel of the fill"]]
        for context in CONTEXTS:
            ratios.append(
                np.mean([np.divide(*scores(scan, context, job.model)[0]) for scan in loaded.values()])
            )
        print(
            f"| {''.join(without) or 'nothing'} | {' | '.join(f'{ratio:.2f}' for ratio in ratios)} |",
            flush=True,
        )


@app.command()
def memory(frames: int = 2000):
    print("| Path | Frames added | Frames kept | MB |\n|---|--:|--:|--:|")
    for path in ("orbit", "walk"):
        scene = pyvox.Scene()
        for stop in range(50, frames + 1, 50):
            part = range(stop - 50, stop)
            scene.add(
                generate_scan(900_001, frames, sensor=SensorModel(), path=path, speed=0.05, indices=part)
            )
            if stop in (frames // 8, frames // 4, frames // 2, frames):
                size = sum(tensor.nbytes for tensor in scene.model.saved()[0].values())
                print(f"| {path} | {stop:,} | {len(scene.model.keyframes.all())} | {size / 1e6:.0f} |")


if __name__ == "__main__":
    app()
