import pytest
import torch

from pyvox.studies.dose.corpus import END, PAD
from pyvox.studies.dose.model import Butterfly, TreeHeap


@pytest.fixture
def model():
    torch.manual_seed(0)
    return TreeHeap(20, 15, depth=3, width=8).double()


def ragged(lengths, words, width=8):
    tokens = torch.randint(4, words, (len(lengths), width))
    return tokens * (torch.arange(width) < torch.tensor(lengths)[:, None])


@pytest.mark.parametrize("wiring", ["butterfly", "adjacent"])
@pytest.mark.parametrize("length", range(1, 9))
def test_undoing_each_coupling_in_turn_restores_the_leaves(wiring, length):
    torch.manual_seed(length)
    butterfly = Butterfly(3, 4).double()
    leaves = torch.randn(1, 8, 4).double()
    mixed = list(butterfly(leaves, torch.arange(8)[None] < length, wiring)[0])
    for stage in (2, 1, 0):
        for first in range(length):
            second = first ^ (2**stage if wiring == "butterfly" else 1)
            if first < second < length:
                mixed[first] = mixed[first] - butterfly.to_first[stage](mixed[second])
                mixed[second] = mixed[second] - butterfly.to_second[stage](mixed[first])
    torch.testing.assert_close(torch.stack(mixed), leaves[0])


def test_identity_rows_keep_their_embeddings(model):
    source = ragged([8, 8], 20)
    leaves = model.encode(source, torch.tensor([True, False])).nodes[:, 7:]
    embedded = model.source_embedding(source)
    assert torch.equal(leaves[0], embedded[0])
    assert (leaves[1] != embedded[1]).any(1).all()


def test_fold_lifts_each_pair_and_passes_a_lone_child_up(model):
    nodes, covered = model.fold(torch.randn(1, 8, 8).double(), torch.arange(8)[None] < 5)
    assert covered[0].nonzero().flatten().tolist() == [0, 1, 2, 3, 4, 5, 7, 8, 9, 10, 11]
    for node in range(6):
        left, right = nodes[0, 2 * node + 1], nodes[0, 2 * node + 2]
        lifted = left + model.fold.update(right - model.fold.predict(left))
        torch.testing.assert_close(nodes[0, node], lifted if covered[0, 2 * node + 2] else left)


@pytest.mark.parametrize("length", range(1, 9))
def test_read_equals_a_recursive_descent(model, length):
    read, state = model.read, torch.randn(1, 8).double()
    nodes, covered = model.fold(torch.randn(1, 8, 8).double(), torch.arange(8)[None] < length)
    addressed, query = nodes[0] + read.address, state[0] / 8**0.5

    def descend(node):
        if node >= 7:
            return nodes[0, node]
        stop = torch.sigmoid(read.stop_key(addressed[node]) @ query + read.stop_offset[node])
        children = [child for child in (2 * node + 1, 2 * node + 2) if covered[0, child]]
        shares = (read.child_key(addressed[children]) @ query).softmax(0)
        return stop * nodes[0, node] + (1 - stop) * shares @ torch.stack(list(map(descend, children)))

    tree = read.prepare(nodes, covered)
    torch.testing.assert_close(read(tree, state)[0], descend(0))
    assert read.mass(tree, state)[0, 0, covered[0]].sum().item() == pytest.approx(1)


def test_a_row_depends_on_neither_its_batch_nor_later_targets(model):
    source, target = ragged([3, 8], 20), ragged([4, 7], 15)
    identity = torch.tensor([False, True])
    alone = model(source[:1], target[:1], identity[:1])
    target[0, 3] = END
    torch.testing.assert_close(model(source, target, identity)[:4], alone)


def test_greedy_translation_agrees_with_teacher_forcing_and_stops_at_the_end(model):
    source, identity = ragged([5] * 64, 20), torch.zeros(64, dtype=torch.bool)
    model.output.bias.data[END] += 0.3
    output = model.translate(source, identity, 6)
    assert torch.equal(model(source, output, identity).argmax(1), output[output != PAD])
    after_end = (output == END).cumsum(1)[:, :-1] > 0
    assert after_end.any() and (output[:, 1:][after_end] == PAD).all()
