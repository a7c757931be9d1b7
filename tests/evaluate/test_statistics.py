import numpy as np
import pytest
from scipy import stats

from pyvox.evaluate.statistics import Verdict, bootstrap, describe, gate, paired_gain, scene_means


@pytest.mark.parametrize("count", [8, 30, 600])
def test_the_paired_interval_matches_scipy(count):
    generator = np.random.default_rng(count)
    baseline = 10 * generator.random(count)
    method = baseline - generator.exponential(size=count)
    expected = stats.bootstrap(
        (baseline, method),
        lambda a, b, axis: np.mean(a - b, axis=axis),
        paired=True,
        method="percentile",
        random_state=generator,
    )
    gain = paired_gain(baseline, method)
    assert (gain.low, gain.high) == pytest.approx(
        expected.confidence_interval, abs=0.12 * expected.standard_error
    )
    assert gain.mean == pytest.approx(np.mean(baseline - method))
    assert paired_gain(method, baseline, higher_is_better=True) == gain


def test_the_summary_matches_scipy():
    values = np.random.default_rng(0).normal(size=17)
    summary, expected = describe(values), stats.describe(values)
    assert (summary.count, (summary.minimum, summary.maximum)) == (expected.nobs, expected.minmax)
    assert (summary.mean, summary.std**2) == pytest.approx((expected.mean, expected.variance))
    assert summary.upper_quartile - summary.lower_quartile == pytest.approx(stats.iqr(values))
    assert summary.median == np.median(values)


# The percentile bootstrap is too narrow for few units, so there the gate passes more often than 2.5%.
@pytest.mark.parametrize(("count", "most"), [(3, 0.0), (8, 0.06), (24, 0.025)])
def test_pure_noise_rarely_passes(count, most):
    noise = np.random.default_rng(0).normal(size=(1500, count))
    assert np.mean([gate(gains, draws=400).passes for gains in noise]) <= most


def test_a_real_effect_usually_passes():
    effects = np.random.default_rng(0).normal(1.5, size=(100, 12))
    assert np.mean([gate(gains, draws=400).passes for gains in effects]) > 0.9


@pytest.mark.parametrize(
    ("gains", "verdict"),
    [
        ([1] * 8, Verdict.SUPPORTED),
        ([1] * 6 + [0] * 6, Verdict.SUPPORTED),  # Ties count as improved.
        ([1] * 9 + [-0.01] * 3, Verdict.SUPPORTED),
        ([1] * 8 + [-0.01] * 4, Verdict.PARTIAL),  # Too few improve.
        ([1] * 7 + [7], Verdict.SUPPORTED),
        ([1] * 7 + [8], Verdict.PARTIAL),  # One unit supplies over half.
        ([-1] * 8, Verdict.HARMFUL),
        ([1, -1] * 4, Verdict.NOT_ESTABLISHED),
        ([0] * 8, Verdict.NOT_ESTABLISHED),
        ([1] * 5, Verdict.NOT_ESTABLISHED),
        ([-1], Verdict.NOT_ESTABLISHED),
    ],
)
def test_verdicts(gains, verdict):
    assert gate(gains).verdict() == verdict


def test_failed_controls_leave_a_gain_partial():
    assert gate([1] * 8).verdict(controls_pass=False) == Verdict.PARTIAL


def test_the_gate_reports_its_figures():
    gain = gate([6, 2, 0, -5])
    assert (gain.share_improved, gain.worst_leave_one_out, gain.largest_share) == (0.75, -1, 0.75)


def test_scene_means_weigh_each_level_equally_and_skip_undefined_scores():
    scores = [[[1, 3], [8, np.nan]], [[np.nan, np.nan], [np.nan, np.nan]]]
    np.testing.assert_array_equal(scene_means(scores), [5, np.nan])


@pytest.mark.parametrize("values", [[], [[1, 2]], [1, np.nan], [1, np.inf]])
def test_unusable_values_are_refused(values):
    with pytest.raises(ValueError, match="unit"):
        bootstrap(values)


def test_unpaired_scores_are_refused():
    with pytest.raises(ValueError, match="same units"):
        paired_gain([1, 2], [1])
