import pytest

from pyvox.studies.dose.verdict import Scores, describe_recovery, judge

FIRST_REPORTED = {
    "baseline": Scores(3.272799, 0.242087),
    "substitution": Scores(3.282513, 0.102573),
    "butterfly_replay": Scores(3.275903, 0.242107),
    "identity_replay": Scores(3.278716, 0.104578),
    "shuffle_hurts": True,
    "structure_hurts": True,
}
PASSING = FIRST_REPORTED | {"identity_replay": Scores(3.275, 0.1)}


def failures(verdict):
    return [gate for gate, passed in verdict.passed.items() if not passed]


def test_the_first_reported_table_is_not_supported():
    verdict = judge(**FIRST_REPORTED)
    assert describe_recovery(verdict.recovery) == "39.1%"
    assert (verdict.js_gain, verdict.nll_cost) == pytest.approx((0.137528, 0.002812), abs=2e-6)
    assert (verdict.outcome, failures(verdict)) == ("not supported", ["recovery"])


@pytest.mark.parametrize("nll", [3.272799, 3.27])
def test_recovery_is_undefined_when_substitution_lost_nothing(nll):
    verdict = judge(**PASSING | {"substitution": Scores(nll, 0.1)})
    assert describe_recovery(verdict.recovery) == "undefined: S lost nothing"
    assert (verdict.outcome, failures(verdict)) == ("not supported", ["recovery"])


@pytest.mark.parametrize(
    ("change", "gate"),
    [
        ({"butterfly_replay": Scores(3.275, 0.149)}, "js_gain"),
        ({"butterfly_replay": Scores(3.259, 0.24)}, "nll_cost"),
        ({"shuffle_hurts": False}, "shuffle"),
        ({"structure_hurts": False}, "structure"),
    ],
)
def test_any_one_gate_overturns_support(change, gate):
    assert judge(**PASSING).outcome == "supported"
    verdict = judge(**PASSING | change)
    assert (verdict.outcome, failures(verdict)) == ("not supported", [gate])
