"""The main job: a scan in; a scene, its surfaces, its scores and a report out."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from scipy.spatial.transform import Rotation, Slerp

from pyvox import native
from pyvox.cameras import Cameras
from pyvox.data.frames import Frames
from pyvox.errors import InputError
from pyvox.evaluate.metrics import absrel, psnr, true_depth
from pyvox.files import write_json
from pyvox.model import surfaces
from pyvox.model.classical import ReprojectAndFill
from pyvox.model.completion.model import Completion
from pyvox.model.floaters import without_floaters
from pyvox.model.keyframes import Keyframe, Keyframes, make_keyframes
from pyvox.model.scene_model import View
from pyvox.ops.backends import choose
from pyvox.report.reconstruction import Shown, reconstruction_report
from pyvox.stream.scene import CHUNK, FILE, Scene

HOLD_OUT_EVERY = 8
SHOWN_VIEWS, FLIGHT_FRAMES, FLIGHT_PIXELS = 5, 36, 128 * 160


def held_out_frames(count: int) -> list[int]:
    """Every eighth frame; of a shorter scan, the middle one."""
    return list(range(HOLD_OUT_EVERY - 1, count, HOLD_OUT_EVERY)) or [count // 2][: count - 1]


def reconstruct(
    frames: Frames, out: str | os.PathLike[str], name: str = "scan", new_scene: Callable[[], Scene] = Scene
) -> dict[str, Any]:
    """Score a scene on held-out frames, then write one of all the frames to `out`. Returns results.json."""
    if not frames.has_depth:
        raise InputError(f"{name} has no depth images, which reconstruct needs")
    out, started, held = Path(out), time.perf_counter(), held_out_frames(len(frames))
    out.mkdir(parents=True, exist_ok=True)
    partial, whole, context = new_scene(), new_scene(), _Context()
    with Progress(
        *Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)
    ) as progress:
        task, withheld, first = progress.add_task("Adding frames", total=len(frames)), set(held), 0
        for chunk in frames.chunks(CHUNK):
            whole.add(chunk)
            given = chunk[[i for i in range(len(chunk)) if first + i not in withheld]]
            if len(given):
                partial.add(given)
                context.add(given.to(whole.device or "cpu"))
            first += len(chunk)
            progress.advance(task, len(chunk))
        if not context.keyframes.all():
            raise InputError(f"no frame of {name} that is not held out has any valid depth")
        scores, shown = _score(partial, context, frames[held], progress)
        task = progress.add_task("Writing the scene, surfaces and report", total=3)
        whole.save(out / FILE)
        keyframes = _surface_frames(whole, frames.cameras)
        surfaces.point_cloud(keyframes).save(out / "points.ply")
        progress.advance(task)
        surfaces.mesh(keyframes).save(out / "mesh.ply")
        progress.advance(task)
        flight = whole.view(_flight(frames.cameras))
        progress.advance(task)
        results = {
            "scan": name,
            "size": list(frames.size),
            "frames": len(frames),
            "held_out": held,
            "skipped": [frame._asdict() for frame in frames.skipped],
            **scores,
            "backend": choose("depth", flight.depth),
            "instruction_set": native.instruction_set(),
            "threads": torch.get_num_threads(),
            "seconds": time.perf_counter() - started,
        }
        reconstruction_report(results, shown, frames.cameras, flight).write(out / "report.html")
        write_json(out / "results.json", results)
    return results


class _Context:
    """What the two reference methods keep of the frames that are not held out."""

    def __init__(self) -> None:
        self.keyframes = Keyframes()
        self._depths: list[torch.Tensor] = []
        self._colors: list[torch.Tensor] = []

    def add(self, frames: Frames) -> None:
        self.keyframes.add(frames)
        sample = true_depth(frames).flatten(1)[:, :: frames.size[0] * frames.size[1] // 1000 + 1]
        self._depths.append(sample[sample > 0])
        self._colors.append(frames.color.mean((2, 3)))

    def constant_view(self, size: tuple[int, int]) -> View:
        """The median depth, of about a thousand pixels a frame, and the mean colour."""
        depth = torch.cat(self._depths).median().expand(1, *size)
        return View(depth, torch.cat(self._colors).mean(0)[:, None, None].expand(1, 3, *size), depth < 0)


def _score(
    scene: Scene, context: _Context, queries: Frames, progress: Progress
) -> tuple[dict[str, Any], list[Shown]]:
    """Each method's means over the held-out views, and the views to show."""
    baseline, constant = ReprojectAndFill(context.keyframes.all()), context.constant_view(queries.size)
    to_show = set(np.linspace(0, len(queries) - 1, SHOWN_VIEWS).round().astype(int).tolist())
    rows, shown = [], []
    for index, query in enumerate(
        progress.track(queries, len(queries), description="Scoring held-out views")
    ):
        query = query.to(constant.depth.device)
        if not true_depth(query).any():
            continue
        views = {
            "model": scene.view(query.cameras),
            "baseline": baseline.view(query.cameras),
            "constant": constant,
        }
        row: dict[str, Any] = {"frame": query.names[0]}
        for method, (depth, color, _) in views.items():
            row[method] = {
                "absrel": absrel(depth, true_depth(query)).item(),
                "psnr": psnr(color, query.color).item(),
            }
        rows.append(row)
        if index in to_show:
            shown.append(Shown(query, views["model"], views["baseline"]))
    means = {
        method: {
            key: float(np.mean([row[method][key] for row in rows])) if rows else None
            for key in ("absrel", "psnr")
        }
        for method in ("model", "baseline", "constant")
    }
    means["constant"]["depth"] = constant.depth[0, 0, 0].item()
    return {**means, "views": rows}, shown


def _surface_frames(scene: Scene, cameras: Cameras) -> list[Keyframe]:
    """The measurements, if the model rests on them directly; or else what the model shows along the path."""
    if isinstance(scene.model, Completion):
        return without_floaters(scene.model.keyframes.all())
    cameras = cameras[:: len(cameras) // 64 + 1]
    view = scene.view(cameras)
    return make_keyframes(Frames(view.color, view.depth, cameras, "ray"))


def _flight(cameras: Cameras) -> Cameras:
    """New poses along the whole path, at a size that keeps the report small."""
    poses = cameras.cam_to_world.double().cpu().numpy()
    poses = poses if len(poses) > 1 else poses.repeat(2, 0)
    steps, times = np.arange(len(poses)), np.linspace(0, len(poses) - 1, FLIGHT_FRAMES)
    path = np.tile(np.eye(4), (FLIGHT_FRAMES, 1, 1))
    path[:, :3, :3] = Slerp(steps, Rotation.from_matrix(poses[:, :3, :3]))(times).as_matrix()
    path[:, :3, 3] = np.stack([np.interp(times, steps, axis) for axis in poses[:, :3, 3].T], -1)
    shrink = min((FLIGHT_PIXELS / np.prod(cameras.size)) ** 0.5, 1)
    flight = Cameras(cameras.intrinsics[0].cpu(), path, cameras.size)
    return flight.resized([max(round(side * shrink), 1) for side in cameras.size])
