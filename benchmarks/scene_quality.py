"""The figures of docs/scene.md.

python -m benchmarks.scene_quality accuracy SCAN... [--model FILE]
python -m benchmarks.scene_quality memory
"""

from pathlib import Path

import numpy as np
import typer

import pyvox
from pyvox.data.rooms import SensorModel, generate_scan
from pyvox.evaluate.metrics import absrel, psnr
from pyvox.model.classical import ReprojectAndFill
from pyvox.model.keyframes import make_keyframes

CONTEXTS, QUERIES = ([0, 5, 10], list(range(12))), (13, 15)
app = typer.Typer()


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
    lazy = {path.name: pyvox.read(path, size=(128, 160)) for path in scans}
    loaded = {name: pyvox.Frames(scan.color, scan.depth, scan.cameras, "ray") for name, scan in lazy.items()}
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
