import math

import pytest
import torch

import pyvox
from pyvox.evaluate import metrics
from pyvox.evaluate.controls import fit_depth_prior
from pyvox.evaluate.regions import common_support, regions, views_seeing
from pyvox.model.readouts import readouts
from pyvox.model.state import Prediction
from pyvox.model.volume import Volume


def facing_a_wall(*shifts, distance=2.0):
    """Cameras moved along x. At 2 m a pixel is 0.05 m wide."""
    poses = torch.eye(4).repeat(len(shifts), 1, 1)
    poses[:, 0, 3] = torch.tensor(shifts)
    cameras = pyvox.Cameras([[40, 0, 19.5], [0, 40, 7.5], [0, 0, 1]], poses, (16, 40))
    color, depth = torch.full((len(shifts), 3, 16, 40), 0.5), torch.full((len(shifts), 16, 40), distance)
    return pyvox.Frames(color, depth, cameras, "planar")


def scored(prediction, queries, volume=None):
    return {name: value.item() for name, value in metrics.view_metrics(prediction, queries, volume).items()}


def test_a_perfect_prediction():
    queries = facing_a_wall(0.0)
    normals = torch.tensor([0.0, 0, -1]).expand(1, 16, 40, 3)
    left_half = Volume(torch.eye(4), torch.tensor([[-5.0, -5, 0], [0, 5, 5]]), 2)
    figures = scored(
        Prediction(queries.depth, queries.color, torch.ones(1, 16, 40), normals), queries, left_half
    )
    expected = {"delta": 1, "f_score": 1, "psnr": 100, "opacity": 1, "out_of_bounds": 0.5}
    assert figures.pop("normal_error") < 0.1
    assert figures == pytest.approx({name: expected.get(name, 0) for name in figures})


def test_a_wall_too_far_back():
    queries = facing_a_wall(0.0)
    figures = scored(Prediction(1.3 * queries.depth, queries.color + 0.1), queries)
    assert figures["absrel"] == pytest.approx(0.3) and figures["psnr"] == pytest.approx(20)
    assert figures["rmse"] == pytest.approx(0.3 * queries.depth.square().mean().sqrt().item())
    assert figures["delta"] == figures["f_score"] == 0 and figures["normal_error"] < 0.1
    ours, theirs = (queries.cameras.unproject(s * queries.depth).view(-1, 3) for s in (1.3, 1))
    distances = torch.cdist(ours, theirs)
    assert figures["chamfer"] == pytest.approx(
        (distances.amin(0) + distances.amin(1)).mean().item() / 2, rel=1e-4
    )


def test_an_empty_prediction_is_scored_in_full():
    queries = facing_a_wall(0.0)
    figures = scored(Prediction(0 * queries.depth, normals=torch.zeros(1, 16, 40, 3)), queries)
    assert (figures["absrel"], figures["normal_error"], figures["failure_rate"]) == pytest.approx((1, 90, 0))


def test_failures_are_counted_and_missing_truth_is_ignored():
    truth = torch.tensor([[[2.0, 2, 2, 2, 0]], [[0, 0, 0, 0, 0]]])
    depth = torch.tensor([[[3.0, 2, math.nan, -1, math.inf]]] * 2)
    assert metrics.failure_rate(depth, truth)[0] == 0.5 and metrics.delta(depth, truth)[0] == 0.25
    assert metrics.absrel(depth, truth)[0] == 0.25 and metrics.absrel(depth, truth)[1].isnan()


def test_agreement_on_a_wrong_answer_shows_as_error():
    truth, support = torch.full((1, 1, 4), 2.0), torch.tensor([[[True, True, False, False]]])
    first, second = torch.tensor([[[3.0, 3, 9, 9]]]), torch.tensor([[[3.0, 2, 0, 0]]])
    assert [v.item() for v in metrics.agreement(first, first, truth, support).values()] == [0, 0.5, 0.5]
    assert [v.item() for v in metrics.agreement(first, second, truth, support).values()] == [0.25, 0.375, 0.5]


def test_regions_of_shifted_views():
    context, query = facing_a_wall(-1.51, -1.01), facing_a_wall(0.0)
    columns = {name: mask[0, 8].nonzero()[:, 0].tolist() for name, mask in regions(context, query).items()}
    assert columns["OBS2PLUS"] == list(range(9)) and columns["OBS1"] == list(range(9, 19))
    assert columns["OBS0"] == list(range(19, 40))
    assert columns["NEAR"] == list(range(28)) and columns["FAR"] == list(range(28, 40))
    assert common_support(context[0], context[1], query)[0, 8].sum() == 9


def test_an_occluded_or_unmeasured_point_is_not_seen():
    query = facing_a_wall(0.0)
    seen = [views_seeing(facing_a_wall(0.0, distance=d), query).any() for d in (1.95, 1.9, 0.0)]
    assert seen == [True, False, False]
    assert regions(facing_a_wall(0.0, distance=0.0), query)["FAR"].all()


def test_readouts():
    truth = torch.tensor([[[1.0, 2, 3, 0]]])
    depths = readouts(
        Prediction(torch.tensor([[[0.5, 1, 1.5, 9]]]), opacity=torch.full((1, 1, 4), 0.25)), truth
    )
    assert [metrics.absrel(depth, truth).item() for depth in depths.values()] == [0.5, 1, 0]


@pytest.mark.parametrize("seed", range(3))
def test_no_constant_beats_the_optimal_one(seed):
    generator = torch.Generator().manual_seed(seed)
    truth = torch.randn(4, 20, 20, generator=generator).exp()
    truth[0, :18] = 0
    truth[0] *= 3
    prior = fit_depth_prior([truth[:1], truth[1:]])
    errors = [
        metrics.absrel(torch.full_like(truth, c), truth).mean() for c in torch.linspace(0.05, 3, 100).tolist()
    ]
    assert metrics.absrel(torch.full_like(truth, prior.absrel_optimal), truth).mean() <= min(errors) + 1e-6
    assert prior.near < prior.absrel_optimal < prior.median < prior.far
