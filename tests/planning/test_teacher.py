import numpy as np
import pytest
import torch

import pyvox
from benchmarks import classical, classical_planning
from pyvox.evaluate.metrics import absrel
from pyvox.evaluate.regions import near_context
from pyvox.planning import Pool, Teacher
from pyvox.planning.diagnostics import diagnostics
from pyvox.planning.layers import measured_points
from pyvox.planning.scoring import METRICS
from pyvox.planning.teacher import members


def scaled(frames, factor):
    return pyvox.Frames(frames.color, frames.depth * factor, frames.cameras, "ray")


def test_the_table_matches_an_independent_implementation(parts):
    candidates = parts.candidates[3:]
    scores = Teacher(Pool(parts.context, candidates), parts.queries, 2.0).score_subsets()
    expected = classical_planning.score_subsets(parts.context, candidates, parts.queries, 2.0)
    assert np.ptp(expected[..., 0]) > 0.01 and np.isfinite(expected[..., 2]).any()
    # A point on a pixel's edge may round either way in single precision.
    np.testing.assert_allclose(scores[..., :5], expected, rtol=0.01, atol=2e-4)
    assert np.isnan(scores[..., 5:]).all()


def test_a_union_is_one_reprojection_bit_for_bit(pool, parts):
    teacher = Teacher(pool, parts.queries, 2.0)
    for subset in (0, 511, *np.random.default_rng(0).integers(512, size=8)):
        points = measured_points(pyvox.Frames.cat([parts.context, parts.candidates[members(subset)]]))
        assert torch.equal(
            teacher.zbuffer(subset).nan_to_num(posinf=0), pyvox.reproject(points, parts.queries.cameras)
        )


def test_no_extra_depth_is_the_plain_baseline(pool, parts):
    teacher, cameras = Teacher(pool, parts.queries, 2.0), parts.queries.cameras
    hits = pyvox.reproject(measured_points(parts.context), cameras)
    assert torch.equal(teacher.predict(0), pyvox.fill(hits, cameras))
    assert torch.equal(teacher.covered(0), near_context(parts.context, parts.queries))
    cosines = cameras.to(torch.float64).axis_cosines().numpy()
    direct = list(map(classical.fill, hits.double().numpy(), cosines))
    np.testing.assert_allclose(pyvox.fill(teacher.zbuffer(0).double(), cameras), direct, rtol=0, atol=1e-9)


def test_query_depth_never_enters_a_prediction(pool, parts):
    predictions = [Teacher(pool, scaled(parts.queries, factor), 2.0).predict(0b101) for factor in (1, 3)]
    assert torch.equal(*predictions)


def test_a_view_with_no_hit_gets_the_constant(parts):
    teacher = Teacher(Pool(scaled(parts.context, 0), parts.candidates[-2:]), parts.queries, 2.5)
    scores = teacher.score_subsets()
    expected = absrel(torch.full_like(parts.queries.depth, 2.5), parts.queries.depth)
    np.testing.assert_allclose(scores[0, :, 0], expected, rtol=1e-5)
    assert np.isnan(scores[0, :, 1]).all() and (scores[0, :, 3] == 0).all() and (scores[3, :, 3] > 0).all()


def test_the_learned_backend_fills_what_no_chosen_frame_covers(pool, parts):
    teacher, truth = Teacher(pool, parts.queries, 2.0), parts.queries.depth

    def model(context, cameras):
        assert context.names == parts.context.names
        return torch.full((len(cameras), *cameras.size), 7.0)

    scores = teacher.score_subsets(model)[..., METRICS.index("learned_all")]
    assert not torch.equal(teacher.covered(0), teacher.covered(0b110000000))
    for subset in (0, 0b110000000):
        expected = absrel(teacher.predict(subset).where(teacher.covered(subset), 7), truth)
        np.testing.assert_allclose(scores[subset], expected, rtol=1e-4)
    with pytest.raises(ValueError, match="non-finite"):
        teacher.score_subsets(lambda *_: truth * torch.nan)


def test_a_candidate_at_a_query_is_the_nearest(pool, parts):
    assert Teacher(pool, parts.candidates[[6, 2]], 2.0).nearest_to_queries()[:2] in ([2, 6], [6, 2])


def test_diagnostics_on_a_worked_table():
    errors = np.full((8, 2), 9.0)
    errors[[1, 2, 4]] = [[1, 8], [3, 3], [7, 2]]
    figures = {
        name: each[:, 0].tolist() for name, each in diagnostics(errors[..., None], [2, 0, 1], 1).items()
    }
    assert figures == {
        "oracle": [3, 3],
        "cross_query_oracle": [7, 8],
        "random_expected": [11 / 3, 13 / 3],
        "worst": [1, 8],
        "query_nearest": [7, 2],
    }
