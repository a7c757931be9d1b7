"""Scores [N] of the candidates, from what is measured so far. Higher means more worth measuring."""

import numpy as np
import torch
from scipy.spatial import KDTree

from pyvox.cameras import Cameras
from pyvox.evaluate.regions import NEAR_PIXELS
from pyvox.ops.fill import fill
from pyvox.planning.environment import Feature, MeasurementEnv
from pyvox.planning.layers import measured_points

METRES_PER_RADIAN = 1.0
NOVEL_SHARE_OF_DEPTH = 0.02


def pose_gap(cameras: Cameras, others: Cameras) -> np.ndarray:
    """For each camera, the least distance to any of `others`: metres apart plus radians turned."""
    poses = cameras.cam_to_world.double().numpy()
    gaps = np.full(len(poses), np.inf)
    for other in others.cam_to_world.double().numpy():
        # Two rotations an angle apart differ by √8 · sin(angle / 2) in the Frobenius norm.
        chords = np.linalg.norm(poses[:, :3, :3] - other[:3, :3], axis=(1, 2))
        angles = 2 * np.arcsin(np.minimum(chords / np.sqrt(8), 1))
        metres = np.linalg.norm(poses[:, :3, 3] - other[:3, 3], axis=1)
        gaps = np.minimum(gaps, metres + METRES_PER_RADIAN * angles)
    return gaps


def pose_distance(env: MeasurementEnv) -> np.ndarray:
    return pose_gap(env.cameras, Cameras.cat([frames.cameras for frames in env.measured]))


def recency(env: MeasurementEnv) -> np.ndarray:
    return env.positions.astype(np.float64)


def uncovered(env: MeasurementEnv) -> np.ndarray:
    """Share of the view that is over 8 pixels from any hit."""
    return np.array([np.count_nonzero(view > NEAR_PIXELS) / view.size for view in env.hit_distance().numpy()])


def fill_distance(env: MeasurementEnv) -> np.ndarray:
    """Mean distance in pixels, capped at 32, to the nearest hit."""
    return env.hit_distance().mean((1, 2)).double().numpy()


def photometric_residual(env: MeasurementEnv) -> np.ndarray:
    """Mean colour difference between the reprojected and the real image; a pixel with no hit counts as 1."""
    residuals = []
    for guess, real, depth in zip(env.reprojected_color(), env.color, env.reprojected_depth(), strict=True):
        errors = (guess - real).abs_().mean(0).numpy()
        residuals.append(np.maximum(errors, np.isinf(depth.numpy()), dtype=np.float32).mean())
    return np.array(residuals, np.float64)


def novelty(env: MeasurementEnv) -> np.ndarray:
    """Share of the filled surface that is over 2% of its depth from every measured point."""
    points = torch.cat([measured_points(frames) for frames in env.measured])
    # Boxes shrunk to fit flat walls make far queries many times slower.
    tree = KDTree(points.numpy(), 32, compact_nodes=False, balanced_tree=False)
    cameras, hits = env.cameras, env.reprojected_depth()
    surface = fill(hits, cameras)
    shares = np.ones(len(env))
    for view, holes in enumerate(hits.isinf()):
        if holes.all():
            continue
        reach = NOVEL_SHARE_OF_DEPTH * surface[view][holes].numpy()
        guessed = cameras[view].unproject(surface[view, None])[0, holes].numpy()
        distance = tree.query(guessed, distance_upper_bound=1.01 * reach.max(initial=0))[0]
        shares[view] = (distance > reach).sum() / holes.numel()
    return shares


FEATURES: dict[str, Feature] = {
    feature.__name__: feature
    for feature in (recency, pose_distance, uncovered, novelty, fill_distance, photometric_residual)
}
