import pytest
import torch

from pyvox.studies.dose.arms import all_arms, batch_loss, identity_replay, registered_arms
from pyvox.studies.dose.corpus import build_corpus
from pyvox.studies.dose.model import TreeHeap
from pyvox.studies.dose.task import generate_pairs

BATCH = build_corpus(generate_pairs(200), 8, 40, 10).train[:10]


def test_the_four_arms_differ_only_in_the_dosed_rows():
    baseline, substitution, butterfly, identity = (arm.compose(BATCH, 0) for arm in registered_arms(0.2))
    assert baseline[0].source.equal(BATCH.source) and substitution[0].source.equal(BATCH.source)
    assert butterfly[0].source.equal(identity[0].source)
    assert not baseline[1].any() and not butterfly[1].any()
    assert identity[0].source[~identity[1]].equal(BATCH.source)
    for rows, view in (substitution, identity):
        assert rows.source[view].equal(BATCH.source[:2])


@pytest.mark.parametrize("dose", [0.01, 0.05, 0.13, 0.2, 1.0])
def test_a_dose_that_is_no_whole_number_of_rows_is_exact_over_steps(dose):
    dosed = sum(identity_replay(dose).compose(BATCH, step)[1].sum() for step in range(100))
    assert dosed == round(1000 * dose)


def test_every_dose_of_the_curve_has_its_control_once():
    labels = [arm.label for arm in all_arms(0.2, [0.05, 0.1, 0.2])]
    assert labels == ["A", "S-20", "BB-20", "BI-20", "BB-5", "BI-5", "BB-10", "BI-10"]


def test_base_and_replay_losses_are_weighted_by_their_tokens():
    torch.manual_seed(0)
    model = TreeHeap(44, 44, 3, 8).double()
    base = batch_loss(model, BATCH, torch.zeros(10, dtype=torch.bool))
    replay = batch_loss(model, BATCH[:3], torch.ones(3, dtype=torch.bool))
    counts = base["butterfly_tokens"], replay["identity_tokens"]
    mixed = batch_loss(model, *identity_replay(0.3).compose(BATCH, 0))
    torch.testing.assert_close(
        mixed["loss"], (counts[0] * base["loss"] + counts[1] * replay["loss"]) / sum(counts)
    )
    assert (mixed["butterfly_tokens"], mixed["identity_tokens"]) == counts
