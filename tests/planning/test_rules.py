import numpy as np
import pytest
import torch

from benchmarks import classical_planning
from pyvox.data.frames import Frames
from pyvox.planning import RULES, MeasurementEnv, Pool, run_rule
from pyvox.planning.features import FEATURES


def test_rules_and_features_match_an_independent_implementation(pool, parts):
    choices, features = classical_planning.choose(parts.context, parts.candidates, parts.positions, pool.seed)
    for name, feature in FEATURES.items():
        assert np.ptp(features[name]) > 0.01, name
        np.testing.assert_allclose(
            MeasurementEnv(pool, 0).scores(feature), features[name], 0.01, 2e-3, err_msg=name
        )
    assert set(choices) == set(RULES) and len(RULES) == 10
    for name, rule in RULES.items():
        assert [set(run_rule(rule, pool, budget)) for budget in range(1, 5)] == choices[name][:4], name


@pytest.mark.parametrize("rule", RULES.values())
def test_every_budget_is_spent_exactly(pool, rule):
    for budget in range(len(pool) + 1):
        pool.reads.clear()
        chosen = run_rule(rule, pool, budget)
        assert len(set(chosen)) == budget
        assert tuple(read.frame for read in pool.reads if read[:2] == ("candidate", "depth")) == chosen


@pytest.mark.parametrize("rule", RULES.values())
def test_unrequested_depth_and_earlier_runs_change_nothing(pool, parts, rule):
    run_rule(rule, pool, len(pool))
    chosen, frames = list(run_rule(rule, pool, 3)), parts.candidates
    depth = 5 * torch.rand(frames.depth.shape, generator=torch.Generator().manual_seed(0))
    depth[chosen] = frames.depth[chosen]
    spoilt = Pool(
        parts.context, Frames(frames.color, depth, frames.cameras, "ray"), parts.positions, shared=False
    )
    assert list(run_rule(rule, spoilt, 3)) == chosen


def test_worked_examples(parts):
    pool = Pool(parts.context, parts.candidates, [1, 2, 3, 4, 5, 6, 7, 15, 31])
    assert run_rule(RULES["uniform"], pool, 4) == (1, 3, 5, 7)
    assert run_rule(RULES["temporal_even"], pool, 1) == (7,)
    assert run_rule(RULES["temporal_even"], pool, 3) == (0, 7, 8)
    assert run_rule(RULES["latest"], pool, 2) == (8, 7)


def test_the_random_rule_follows_its_seed(parts):
    draws = [
        run_rule(RULES["random_seeded"], Pool(parts.context, parts.candidates, seed=[s]), 4)
        for s in (1, 1, 2)
    ]
    assert draws[0] == draws[1] != draws[2]
