"""Baselines with no carrier: a constant, reproject + fill, direct grid optimisation, and saved predictions."""

import re
import time
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyvox.cameras import Cameras
from pyvox.data.episodes import Episode
from pyvox.data.frames import Frames
from pyvox.errors import InputError
from pyvox.evaluate import metrics
from pyvox.evaluate.sealing import Vault
from pyvox.evaluate.states import stack
from pyvox.files import atomic_path
from pyvox.model.classical import ReprojectAndFill
from pyvox.model.fitted_grid import fit_grid
from pyvox.model.keyframes import make_keyframes
from pyvox.model.state import Prediction
from pyvox.model.volume import measured_volume
from pyvox.model.writes.gradient import BACKWARD_COST
from pyvox.ops.work import count_work
from pyvox.stream.ledger import work_of
from pyvox.studies.static_references import PICTURED
from pyvox.train.data import Data

CONSTANT, REPROJECTION = "constant depth", "reproject + fill"
GRID, GRID_UNLIMITED = "grid optimisation", "grid optimisation, no budget"
GRID_SIDE, GRID_SAMPLES, GRID_RAYS = 32, 64, 1024

Method = tuple[Any, Callable[[Cameras], Prediction]]  # what to seal, and how it answers a query


def score_outside(
    data: Data, constant: float, budget: int, grid_steps: int, device: torch.device
) -> dict[str, Any]:
    """Each gets all of an episode's frames at once, with depth, and answers only at its end."""
    rows: dict[str, list[dict[str, torch.Tensor]]] = {}
    builders: dict[str, Callable[[Frames], Method]] = {}
    pictures = []
    for episode in data.episodes("test"):
        vault = Vault(data.dataset, [episode], device)
        frames = vault.inputs(episode, episode.observed)
        builders = builders or {
            CONSTANT: partial(_constant, constant),
            REPROJECTION: _reprojection,
            GRID: partial(_grid, _affordable_steps(frames, len(episode.queries), budget)),
            GRID_UNLIMITED: partial(_grid, grid_steps),
        }
        built = {}
        for name, build in builders.items():
            started = time.perf_counter()
            with count_work() as work:
                state, answer = build(frames)
            vault.seal(name, state)
            built[name] = (
                answer,
                _charge(work.total, work.by_op.get("render", 0)),
                time.perf_counter() - started,
            )
        vault.open()
        queries = vault.queries(episode)
        pictures.append({"color": queries.color[0], "truth": metrics.true_depth(queries)[0]})
        for name, (answer, units, seconds) in built.items():
            with count_work() as work:
                prediction = answer(queries.cameras)
            costs = {"work": torch.tensor([float(units + work.total)]), "seconds": torch.tensor([seconds])}
            rows.setdefault(name, []).append(metrics.view_metrics(prediction, queries) | costs)
            pictures[-1][name] = prediction.depth[0]
        vault.verify()
    return {"scores": {name: stack(each) for name, each in rows.items()}, "pictures": pictures[:PICTURED]}


def _charge(total: int, rendered: int) -> int:
    """Each rendering of a fit is also run backward. The optimiser's own step is free."""
    return total + BACKWARD_COST * rendered


def _affordable_steps(frames: Frames, queries: int, budget: int) -> int:
    with count_work() as work:
        _, answer = _grid(1, frames)
    step = _charge(work.by_op["render"], work.by_op["render"])
    fixed = work.total - work.by_op["render"] + queries * work_of(lambda: answer(frames.cameras[:1])).total
    return max(1, (budget - fixed) // step)


def _constant(depth: float, frames: Frames) -> Method:
    value = frames.color.new_tensor(depth)
    return value, lambda cameras: Prediction(value.expand(len(cameras), *cameras.size))


def _reprojection(frames: Frames) -> Method:
    model = ReprojectAndFill(make_keyframes(frames))

    def answer(cameras: Cameras) -> Prediction:
        views = [model.view(cameras[index : index + 1]) for index in range(len(cameras))]
        return Prediction(
            torch.cat([view.depth for view in views]), torch.cat([view.color for view in views])
        )

    return model.points, answer


def _grid(steps: int, frames: Frames) -> Method:
    state = fit_grid(frames, steps, measured_volume(frames, GRID_SIDE), samples=GRID_SAMPLES, rays=GRID_RAYS)

    def answer(cameras: Cameras) -> Prediction:
        view = state.render(cameras)
        assert view.opacity is not None
        return view._replace(depth=view.depth / view.opacity.clamp(min=1e-6))

    return state, answer


def file_name(index: int, episode: Episode) -> str:
    return f"{index:04d}-{re.sub(r'[^A-Za-z0-9_-]+', '-', episode.scene)[-80:]}.npz"


def export_episodes(data: Data, folder: Path) -> None:
    """What another method needs: each test episode's frames and its query cameras, but no label."""
    for index, episode in enumerate(data.episodes("test")):
        frames = data.dataset.load(episode.scene, episode.observed)
        cameras = data.dataset.truth(episode.scene, episode.queries).cameras
        arrays = {
            "color": frames.color,
            "ray_depth": metrics.true_depth(frames),
            "intrinsics": frames.cameras.intrinsics,
            "cam_to_world": frames.cameras.cam_to_world,
            "query_intrinsics": cameras.intrinsics,
            "query_cam_to_world": cameras.cam_to_world,
        }
        with atomic_path(folder / file_name(index, episode)) as path, path.open("wb") as file:
            np.savez(file, allow_pickle=False, **{name: each.numpy() for name, each in arrays.items()})


def score_saved(data: Data, folder: Path) -> dict[str, dict[str, torch.Tensor]]:
    """The scores of each method that has a folder of predictions in `folder`."""
    scores = {}
    for method in sorted(path for path in folder.glob("[!.]*") if path.is_dir()):
        rows = []
        for index, episode in enumerate(data.episodes("test")):
            queries = data.dataset.truth(episode.scene, episode.queries)
            prediction = read_prediction(method / file_name(index, episode), queries.cameras)
            rows.append(metrics.view_metrics(prediction, queries))
        scores[f"saved: {method.name}"] = stack(rows)
    return scores


def read_prediction(path: Path, cameras: Cameras) -> Prediction:
    """An .npz file with "ray_depth" or "planar_depth": floats [queries, H, W] in metres."""
    shape = (len(cameras), *cameras.size)
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is missing or not an .npz file; every test episode needs a prediction")
    try:
        with np.load(path, allow_pickle=False) as file:
            kinds = [kind for kind in ("ray_depth", "planar_depth") if kind in file]
            depth = np.asarray(file[kinds[0]]) if len(kinds) == 1 else None
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read ({error})") from error
    if depth is None:
        raise InputError(f'{path} must hold either "ray_depth" or "planar_depth", to say which kind it is')
    if depth.shape != shape or depth.dtype.kind != "f":
        raise InputError(
            f"{path} must hold floats {list(shape)} in metres, not {depth.dtype} {list(depth.shape)}"
        )
    values = torch.from_numpy(depth.astype(np.float32))
    return Prediction(values if kinds[0] == "ray_depth" else cameras.to_ray_depth(values))
