"""TreeHeap: a translation model that folds its source into a binary tree and reads it from the root."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyvox.studies.dose.corpus import END, PAD, START

Wiring = Literal["butterfly", "adjacent"]
CLOSED = 40.0  # A logit whose other branch gets less mass than float32 resolves.


def _small_network(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))


class Butterfly(nn.Module):
    """Invertible mixing of leaves: stage s couples leaf i with leaf i XOR 2^s."""

    def __init__(self, depth: int, width: int) -> None:
        super().__init__()
        self.to_second = nn.ModuleList(_small_network(width) for _ in range(depth))
        self.to_first = nn.ModuleList(_small_network(width) for _ in range(depth))

    def forward(self, leaves: Tensor, active: Tensor, wiring: Wiring = "butterfly") -> Tensor:
        """Mix leaves [B,L,C]. A pair is coupled only if both its leaves are `active` [B,L]."""
        batch, count, width = leaves.shape
        for stage, (to_second, to_first) in enumerate(zip(self.to_second, self.to_first, strict=True)):
            stride = 2**stage if wiring == "butterfly" else 1
            first, second = leaves.view(batch, -1, 2, stride, width).unbind(2)
            coupled = active.view(batch, -1, 2, stride, 1).all(2).to(leaves.dtype)
            second = torch.addcmul(second, coupled, to_second(first.contiguous()))
            first = torch.addcmul(first, coupled, to_first(second))
            leaves = torch.stack([first, second], 2).view(batch, count, width)
        return leaves


class Fold(nn.Module):
    """Builds the tree by lifting: detail = right − predict(left); parent = left + update(detail)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.predict = nn.Linear(width, width)
        self.update = _small_network(width)

    def forward(self, leaves: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """Nodes [B,2L−1,C] in heap order (root first), and which of them cover a token [B,2L−1]."""
        levels, covered = [leaves], [real]
        while levels[0].shape[1] > 1:
            left, right = levels[0].unflatten(1, (-1, 2)).unbind(2)
            has_left, has_right = covered[0].unflatten(1, (-1, 2)).unbind(2)
            levels.insert(0, left + has_right[..., None] * self.update(right - self.predict(left)))
            covered.insert(0, has_left)
        return torch.cat(levels, 1), torch.cat(covered, 1)


class Tree(NamedTuple):
    """A folded source. Each of its L−1 inner nodes makes two decisions: stop here, and go left."""

    nodes: Tensor  # [B,2L−1,C]
    keys: Tensor  # [B,C,2(L−1)]
    offsets: Tensor  # [B,1,2(L−1)]


class Read(nn.Module):
    """Sends unit mass down from the root; each node keeps a share and splits the rest between its children.

    A node's mass is a product of decisions along its path, so its logarithm is a fixed linear map of the
    decisions' log-probabilities: the whole descent is one matrix product, with no loop over levels.
    """

    paths: Tensor

    def __init__(self, depth: int, width: int) -> None:
        super().__init__()
        inner = 2**depth - 1
        self.address = nn.Parameter(0.3 * torch.randn(2 * inner + 1, width))
        self.stop_key = nn.Linear(width, width, bias=False)
        self.child_key = nn.Linear(width, width, bias=False)
        # Start with equal mass on every level, or the leaves would hardly be read.
        levels_below = torch.tensor([depth + 1 - (node + 1).bit_length() for node in range(inner)])
        self.stop_offset = nn.Parameter(-levels_below.float().log())
        paths = torch.zeros(4, inner, 2 * inner + 1)
        stop, go_left, go_on, go_right = paths
        for node in range(inner):
            for child, turn in ((2 * node + 1, go_left), (2 * node + 2, go_right)):
                paths[..., child] = paths[..., node]
                go_on[node, child] = turn[node, child] = 1
            stop[node, node] = 1
        self.register_buffer("paths", paths.flatten(0, 1), persistent=False)

    def prepare(self, nodes: Tensor, covered: Tensor) -> Tree:
        """Do the work that is the same for every output token."""
        addressed = nodes + self.address
        left, right = addressed[:, 1:].unflatten(1, (-1, 2)).unbind(2)
        # A softmax over two children is the sigmoid of the difference of their scores.
        stop_keys, turn_keys = self.stop_key(addressed[:, : left.shape[1]]), self.child_key(left - right)
        has_right = covered[:, 2::2]
        keys = torch.cat([stop_keys, turn_keys * has_right[..., None]], 1) * nodes.shape[-1] ** -0.5
        offsets = torch.cat([self.stop_offset.expand_as(has_right), CLOSED * ~has_right], 1)
        return Tree(nodes, keys.mT.contiguous(), offsets[:, None])

    def mass(self, tree: Tree, state: Tensor) -> Tensor:
        """The mass [B,1,2L−1] that stops at each node, for decoder states [B,C]."""
        logits = tree.offsets + (state[..., None] * tree.keys).sum(1, keepdim=True)
        log_mass = F.logsigmoid(torch.cat([logits, -logits], -1)) @ self.paths
        return log_mass.clamp(min=-CLOSED).exp()  # The floor keeps slow subnormal numbers out.

    def forward(self, tree: Tree, state: Tensor) -> Tensor:
        return (self.mass(tree, state).mT * tree.nodes).sum(1)


class TreeHeap(nn.Module):
    """Embedding, Butterfly (skipped by the Identity view), Fold, then Read and a GRU for each output token.

    Sources are [B,2^depth], padded on the right. `identity` [B] picks the view of each row, so that one pass
    serves a batch that mixes the two.
    """

    def __init__(self, source_words: int, target_words: int, depth: int, width: int) -> None:
        super().__init__()
        self.source_embedding = nn.Embedding(source_words, width, padding_idx=PAD)
        self.target_embedding = nn.Embedding(target_words, width)
        self.butterfly = Butterfly(depth, width)
        self.fold = Fold(width)
        self.read = Read(depth, width)
        self.first_state = nn.Sequential(nn.Linear(width, width), nn.Tanh())
        self.cell = nn.GRUCell(2 * width, width)
        self.output = nn.Linear(2 * width, target_words)

    def encode(self, source: Tensor, identity: Tensor, wiring: Wiring = "butterfly") -> Tree:
        real = source != PAD
        leaves = self.butterfly(self.source_embedding(source), real & ~identity[:, None], wiring)
        return self.read.prepare(*self.fold(leaves, real))

    def _advance(self, tree: Tree, previous: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        context = self.read(tree, state)
        state = self.cell(torch.cat([previous, context], 1), state)
        return state, torch.cat([state, context], 1)

    def forward(
        self, source: Tensor, target: Tensor, identity: Tensor, wiring: Wiring = "butterfly"
    ) -> Tensor:
        """Teacher-forced logits [N,words] for the N tokens `target[target != PAD]`."""
        target = target[:, : int((target != PAD).sum(1).max())]
        tree = self.encode(source, identity, wiring)
        state = self.first_state(tree.nodes[:, 0])
        features = []
        for previous in self.target_embedding(F.pad(target[:, :-1], (1, 0), value=START).T):
            state, feature = self._advance(tree, previous, state)
            features.append(feature)
        scored = (target != PAD).flatten().nonzero()[:, 0]
        return self.output(torch.stack(features, 1).flatten(0, 1).index_select(0, scored))

    @torch.no_grad()
    def translate(self, source: Tensor, identity: Tensor, length: int) -> Tensor:
        """Greedy translations [B,length], padded after their END."""
        tree = self.encode(source, identity)
        state = self.first_state(tree.nodes[:, 0])
        tokens = [torch.full_like(source[:, 0], START)]
        for _ in range(length):
            state, feature = self._advance(tree, self.target_embedding(tokens[-1]), state)
            finished = (tokens[-1] == END) | (tokens[-1] == PAD)
            tokens.append(self.output(feature).argmax(1).masked_fill(finished, PAD))
        return torch.stack(tokens[1:], 1)
