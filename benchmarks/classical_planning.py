"""One planning episode in NumPy and SciPy, with the same shortcuts as pyvox.planning: per-frame z-buffers and
distance maps, and one greedy run for all budgets. It is the baseline, and the tests' independent oracle."""

import numpy as np
from scipy.ndimage import distance_transform_edt
from scipy.spatial import KDTree

from benchmarks import classical


def cameras_of(frames):
    cameras = frames.cameras
    return list(zip(cameras.intrinsics.double().numpy(), cameras.cam_to_world.double().numpy(), strict=True))


def cloud(frames):
    """Points [N,3] and their colours [N,3]."""
    depth = frames.depth.double().numpy()
    points = [classical.unproject(d, *camera) for d, camera in zip(depth, cameras_of(frames), strict=True)]
    return np.stack(points)[depth > 0], frames.color.permute(0, 2, 3, 1).numpy()[depth > 0]


def splat(source, targets):
    """Depth (infinite where empty), distance to a hit and colour of a cloud, in each of `targets`."""
    (points, colors), size, views = source, targets.size, []
    for camera in cameras_of(targets):
        valid, pixels, distances = classical.project(points, *camera, size)
        depth, color = np.full(np.prod(size), np.inf), np.zeros((np.prod(size), 3))
        np.minimum.at(depth, pixels, distances)
        won = distances == depth[pixels]
        color[pixels[won]] = colors[valid][won]
        depth = depth.reshape(size)
        gap = distance_transform_edt(np.isinf(depth)) if len(pixels) else depth
        views.append((depth, gap, color.reshape(*size, 3)))
    return [np.stack(field) for field in zip(*views, strict=True)]


def score_subsets(context, candidates, queries, constant):
    """[2^N, Q, 5]: AbsRel over ALL, NEAR and FAR, and the coverage of ALL and FAR."""
    layers = [splat(cloud(source), queries) for source in (context, *candidates)]
    depths, covers = np.stack([layer[0] for layer in layers]), np.stack([layer[1] <= 8 for layer in layers])
    scores = np.full((1 << len(candidates), len(queries), 5), np.nan)
    for query, (intrinsics, _) in enumerate(cameras_of(queries)):
        cosines = classical.pixel_rays(intrinsics, queries.size)[..., 2]
        truth = queries.depth[query].double().numpy()
        valid = truth > 0
        regions = valid, valid & covers[0, query], valid & ~covers[0, query]
        for subset, row in enumerate(scores[:, query]):
            used = [0, *(1 + bit for bit in range(len(candidates)) if subset >> bit & 1)]
            depth = classical.fill(depths[used, query].min(0), cosines)
            error = np.abs((depth if depth[0, 0] else constant) - truth) / np.where(valid, truth, 1)
            covered = covers[used, query].any(0)
            pairs = [(error, region) for region in regions] + [(covered, region) for region in regions[::2]]
            row[:] = [values[region].mean() if region.any() else np.nan for values, region in pairs]
    return scores


def choose(context, candidates, positions, seed):
    """By rule, the set of candidates at each budget from 1 on; and the features given the context."""
    count, positions, clouds = len(candidates), np.array(positions), list(map(cloud, (context, *candidates)))
    layers = [splat(source, candidates) for source in clouds]
    images = candidates.color.permute(0, 2, 3, 1).numpy()
    poses = np.stack([pose for _, pose in cameras_of(candidates) + cameras_of(context)])
    turns = np.arccos((np.einsum("aij,bij->ab", poses[:, :3, :3], poses[:, :3, :3]).clip(-1, 3) - 1) / 2)
    gaps = (np.linalg.norm(poses[:, None, :3, 3] - poses[:, :3, 3], axis=-1) + turns)[:count]

    def hit_distance(chosen):
        return np.minimum.reduce([layers[0][1], *(layers[1 + index][1] for index in chosen)])

    def photometric(chosen):
        depth, _, color = layers[0]
        for other, _, other_color in (layers[1 + index] for index in chosen):
            depth, color = np.minimum(depth, other), np.where((other < depth)[..., None], other_color, color)
        return np.where(np.isinf(depth), 1, np.abs(color - images).mean(-1)).mean((1, 2))

    tree, novelty = KDTree(clouds[0][0], 32, compact_nodes=False, balanced_tree=False), []
    for hits, camera in zip(layers[0][0], cameras_of(candidates), strict=True):
        depth = classical.fill(hits, classical.pixel_rays(camera[0], hits.shape)[..., 2])
        points, reach = classical.unproject(depth, *camera)[np.isinf(hits)], 0.02 * depth[np.isinf(hits)]
        distance = tree.query(points, distance_upper_bound=1.01 * reach.max(initial=0))[0]
        novelty.append((distance > reach).sum() / hits.size)

    features = {
        "recency": lambda _: positions,
        "pose_distance": lambda chosen: gaps[:, [*chosen, *range(count, len(poses))]].min(1),
        "uncovered": lambda chosen: (hit_distance(chosen) > 8).mean((1, 2)),
        "novelty": lambda _: np.array(novelty),
        "fill_distance": lambda chosen: hit_distance(chosen).clip(max=32).mean((1, 2)),
        "photometric_residual": photometric,
    }
    initial, budgets = {name: feature([]) for name, feature in features.items()}, range(1, count + 1)

    def greedy(score, steps=count):
        chosen = []
        for _ in range(steps):
            chosen.append(np.where(np.isin(range(count), chosen), -np.inf, score(chosen)).argmax())
        return chosen

    def evenly(budget):
        times = np.linspace(*positions[[0, -1]], budget) if budget > 1 else [positions[[0, -1]].mean()]
        return greedy(lambda chosen: -np.abs(positions - times[len(chosen)]).round(6), budget)

    orders = {
        "latest": greedy(features["recency"]),
        "pose_farthest": greedy(features["pose_distance"]),
        "max_uncovered": greedy(lambda _: initial["uncovered"]),
        "max_novelty_3d": greedy(features["novelty"]),
        "greedy_coverage": greedy(features["uncovered"]),
        "greedy_fill_distance": greedy(features["fill_distance"]),
        "greedy_photometric": greedy(photometric),
    }
    choices = {name: [order[:k] for k in budgets] for name, order in orders.items()} | {
        "uniform": [[int((i + 0.5) * count / k) for i in range(k)] for k in budgets],
        "temporal_even": list(map(evenly, budgets)),
        "random_seeded": [np.random.default_rng([*seed, k]).choice(count, k, replace=False) for k in budgets],
    }
    return {name: list(map(set, each)) for name, each in choices.items()}, initial
