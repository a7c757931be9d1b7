import numpy as np
import pytest

from pyvox.errors import InputError
from pyvox.studies.world_model import LiftedLinearModel
from pyvox.studies.world_model.bound import check_bounds
from pyvox.studies.world_model.hovercraft import Episodes, Hovercraft
from pyvox.studies.world_model.lifted import spectral_radius


@pytest.fixture(scope="module")
def episodes():
    return Hovercraft().record(8, 60, np.random.default_rng(0))


def test_the_lift_has_38_coordinates_and_the_gate_only_shrinks_features(episodes):
    rows = episodes.transitions()
    gated, plain = (LiftedLinearModel(*rows, gated=gated).lift(rows[0]) for gated in (True, False))
    assert gated.shape == (480, 38)
    np.testing.assert_array_equal(gated[:, :6], plain[:, :6])
    gates = gated[:, 6:] / plain[:, 6:]
    assert 0 < gates.min() < 0.1 and 0.9 < gates.max() < 1


@pytest.mark.parametrize("steps", [1, 12, 64, 65])
@pytest.mark.parametrize(
    ("starts", "plans"), [((), ()), ((), (5,)), ((3, 1), (3, 5)), ((4,), ()), ((0,), (0,))]
)
def test_the_closed_form_equals_stepping(episodes, steps, starts, plans):
    model = LiftedLinearModel(*episodes.transitions(), max_radius=0.98)
    generator = np.random.default_rng(steps)
    states, actions = generator.normal(size=(*starts, 6)), generator.normal(size=(*plans, steps, 2))
    expected = model.rollout_by_steps(states, actions)
    np.testing.assert_allclose(model.rollout(states, actions), expected, atol=1e-9, strict=True)
    readout = generator.normal(size=(6, 4))
    np.testing.assert_allclose(
        model.closed_form(steps, readout)(states, actions), expected @ readout, atol=1e-9
    )


def test_the_clip_scales_the_whole_matrix_and_only_downwards(episodes):
    free, clipped, loose = (LiftedLinearModel(*episodes.transitions(), max_radius=r) for r in (None, 0.98, 9))
    assert spectral_radius(clipped.transition) == pytest.approx(0.98)
    np.testing.assert_allclose(clipped.transition, free.transition * 0.98 / free.fitted_radius)
    np.testing.assert_array_equal(loose.transition, free.transition)


def test_a_linear_system_is_recovered_in_any_units_and_with_a_constant_column():
    generator = np.random.default_rng(0)
    states, actions = generator.normal(size=(300, 3)), generator.normal(size=(300, 1))
    states[:, 2] = 0.1

    def step(states, actions):
        return states @ [[1, 0, 0], [0.1, 1, 0], [0, 0, 1]] + actions * [0, 0.1, 0] + [0, -0.2, 0]

    units, origin = np.array([1e6, 1e-6, 1]), np.array([1e8, 0, 0])
    model = LiftedLinearModel(states * units + origin, actions * 1e-5, step(states, actions) * units + origin)
    path = (model.rollout(states[0] * units + origin, actions[:5] * 1e-5) - origin) / units
    state = states[0]
    for action, predicted in zip(actions[:5], path, strict=True):
        state = step(state, action)
        np.testing.assert_allclose(predicted, state, atol=1e-4)


def test_features_capture_a_pendulum_that_a_linear_model_cannot():
    generator = np.random.default_rng(0)
    states, actions = generator.uniform(-3, 3, (1200, 2)), generator.normal(size=(1200, 1))
    after = states + 0.1 * np.stack([states[:, 1], actions[:, 0] - np.sin(states[:, 0])], axis=1)

    def error(features):
        model = LiftedLinearModel(states[:1000], actions[:1000], after[:1000], features=features)
        return np.square(model.predict(states[1000:], actions[1000:]) - after[1000:]).mean()

    assert error(32) < 0.05 * error(0)


def test_bad_arrays_are_named(episodes):
    states, actions, after = episodes.transitions()
    broken = after.copy()
    broken[7, 1] = np.nan
    for rows, message in [
        ((states, actions, broken), "row 7 of next_states"),
        ((states, actions[1:], after), r"\[479, 2\]"),
        ((states, actions[:, 0], after), "actions must have a row per step"),
        ((states[:9], actions[:9], after[:9]), "9 rows cannot fix 41"),
    ]:
        with pytest.raises(InputError, match=message):
            LiftedLinearModel(*rows)
    with pytest.raises(InputError, match=r"states must be \[...,6\]"):
        LiftedLinearModel(states, actions, after).predict(states[:, :1], actions)


def test_the_norm_bound_holds_on_the_hovercraft(episodes):
    check = check_bounds(LiftedLinearModel(*episodes.transitions(), max_radius=0.98), episodes.windows(16))
    assert check["share_broken"]["norm"] == 0
    assert check["worst_error"][0] == pytest.approx(1)


@pytest.mark.parametrize(("shear", "broken"), [(0.0, 0), (10.0, 1)])
def test_the_geometric_series_fails_for_a_non_normal_matrix(shear, broken):
    transition = np.array([[0.5, 0], [shear, 0.5]])
    states = np.vstack([np.eye(2), -np.eye(2)])
    model = LiftedLinearModel(states, np.zeros((4, 1)), states @ transition, features=0)
    path = [np.zeros(2)]
    for _ in range(8):
        path.append(path[-1] @ transition + [0, 0.1])
    check = check_bounds(model, Episodes(np.array([path]), np.zeros((1, 8, 1))))
    assert check["radius"] == pytest.approx(0.5, abs=1e-3)
    assert check["share_broken"] == {"radius": broken, "norm": 0}


def test_a_system_without_actions():
    states = np.random.default_rng(0).normal(size=(99, 2))
    model = LiftedLinearModel(states, np.zeros((99, 0)), 0.5 * states)
    assert model.predict(states[0], np.zeros(0)) == pytest.approx(0.5 * states[0], abs=1e-4)
