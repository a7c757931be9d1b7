import numpy as np
import pytest
import torch

from pyvox.errors import InputError
from pyvox.planning import RULES, AuditError, MeasurementEnv, Pool, Purpose, Read, Teacher, run_rule
from pyvox.planning.audit import audit_rule, audit_teacher


def test_depth_is_taken_only_on_request(parts):
    taken = []

    def measure(candidate):
        taken.append(candidate)
        return parts.candidates.depth[candidate]

    env = MeasurementEnv(Pool(parts.context, parts.candidates, measure=measure), 2)
    before = env.reprojected_depth()
    assert len(env.measured) == 1 and not taken
    assert torch.equal(env.request_depth(4).depth, parts.candidates[4].depth)
    assert (env.reprojected_depth() <= before).all() and (env.reprojected_depth() < before).any()
    assert taken == [4] and env.requested == (4,) and 4 not in env.available
    assert Read("candidate", "depth", 4, Purpose.REQUEST_DEPTH) in env.reads


def test_no_other_frame_can_be_reached(pool, parts):
    env = MeasurementEnv(pool, 1)
    for outside in (-1, len(pool)):
        with pytest.raises(AuditError, match="not one of"):
            env.request_depth(outside)
    Teacher(pool, parts.queries, 2.0).predict(1)
    held = [*vars(env).values(), *vars(pool).values()]
    assert not any(each is parts.queries or isinstance(each, Teacher) for each in held)
    assert [frames.names for frames in env.measured] == [parts.context.names]


def test_the_budget_is_exact(pool):
    env = MeasurementEnv(pool, 2)
    env.request_depth(0)
    with pytest.raises(AuditError, match="already"):
        env.request_depth(0)
    env.request_depth(1)
    with pytest.raises(AuditError, match="spent"):
        env.request_depth(2)
    assert env.requested == (0, 1)
    with pytest.raises(AuditError, match="requested 1 frames"):
        run_rule(lambda env: env.request_depth(0), pool, 2)
    with pytest.raises(InputError, match="budget"):
        MeasurementEnv(pool, len(pool) + 1)


def test_ties_go_to_the_earlier_frame_and_nan_is_refused(pool):
    env = MeasurementEnv(pool, 3)
    for _ in range(2):
        env.request_best(np.arange(len(pool)) > 2)
    assert env.requested == (3, 4)
    with pytest.raises(ValueError, match="NaN"):
        env.request_best(np.full(len(pool), np.nan))


def test_a_rule_that_looks_ahead_fails_the_audit(pool, parts):
    teacher = Teacher(pool, parts.queries, 2.0)
    for peek in (teacher.nearest_to_queries, lambda: teacher.predict(1), lambda: pool.layer(3)):
        with pytest.raises(AuditError, match="may not"):
            run_rule(lambda env, peek=peek: (peek(), env.request_depth(0)), pool, 1)
    with pytest.raises(TypeError, match="Teacher"):
        run_rule(RULES["latest"], teacher, 1)


def test_the_two_paths_have_their_own_purposes(pool, parts):
    Teacher(pool, parts.queries, 2.0).score_subsets()
    audit_teacher(pool.reads)
    assert {read.purpose for read in pool.reads} == set(Purpose) - {Purpose.FREE_INPUT, Purpose.REQUEST_DEPTH}
    with pytest.raises(AuditError):
        audit_rule(pool.reads, len(pool))
    with pytest.raises(AuditError):
        audit_teacher([Read("query", "depth", None, Purpose.ORACLE_TEACHER_ONLY)])
