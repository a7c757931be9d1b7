import pytest
import torch
from scipy.spatial.distance import jensenshannon

from pyvox.studies.dose.arms import batch_loss
from pyvox.studies.dose.corpus import PAD, build_corpus
from pyvox.studies.dose.metrics import compare_views, damages, jensen_shannon, shuffle_words
from pyvox.studies.dose.model import TreeHeap
from pyvox.studies.dose.task import generate_pairs

ROWS = build_corpus(generate_pairs(400), 8, 40, 10).train


def test_jensen_shannon_matches_scipy():
    log_p, log_q = (
        (5 * torch.randn(2, 30, 9, generator=torch.Generator().manual_seed(0))).double().log_softmax(2)
    )
    assert jensen_shannon(log_p, log_q).numpy() == pytest.approx(
        jensenshannon(log_p.exp(), log_q.exp(), axis=1) ** 2
    )


def test_shuffling_moves_words_but_not_padding():
    shuffled = shuffle_words(ROWS, 0).source
    assert shuffled.sort().values.equal(ROWS.source.sort().values)
    assert (shuffled == PAD).equal(ROWS.source == PAD)
    assert (shuffled != ROWS.source).any(1).float().mean() > 0.9


def test_figures_are_means_over_tokens():
    torch.manual_seed(0)
    model = TreeHeap(44, 44, 3, 8)
    scores, shuffled = compare_views(model, ROWS), compare_views(model, shuffle_words(ROWS, 0))
    for name, identity in (("nll", False), ("identity_nll", True)):
        loss = batch_loss(model, ROWS, torch.full((len(ROWS),), identity))["loss"]
        assert scores[name] == pytest.approx(loss.item(), abs=1e-5)
    damage = damages(model, ROWS, 0)["shuffle"].mean().item()
    assert damage == pytest.approx(shuffled["nll"] - scores["nll"], abs=1e-5)


def test_a_butterfly_that_does_nothing_shows_no_divergence_and_no_structure_damage():
    torch.manual_seed(0)
    model = TreeHeap(44, 44, 3, 8)
    assert compare_views(model, ROWS)["js"] > 1e-4
    assert damages(model, ROWS, 0)["structure"].any()
    for parameter in model.butterfly.parameters():
        parameter.data.zero_()
    assert compare_views(model, ROWS)["js"] < 1e-6
    assert not damages(model, ROWS, 0)["structure"].any()
