import random

import pytest
import torch

import pyvox
from tests.ops.oracle import assert_matches_reference, moved, relative_error, write_inputs

EVERYTHING = ("activations", "targets", "gate", "projection")


def test_a_worked_example(device):
    rows = [[1.0, 2], [3, 4]], [[1.0, 0], [1, 1]], [2.0, -1], [[1.0, 1], [0, 1]], [1.0, 0.5]
    inputs = [torch.tensor(values, device=device) for values in rows]
    delta = pyvox.write(*inputs, rate=0.1, max_norm=None)
    assert delta.flatten().tolist() == pytest.approx([0.5, 0.8, 0.35, 0.6])
    assert relative_error(pyvox.write(*inputs, rate=0.1), 0.05 * delta / delta.norm()) < 1e-6


@pytest.mark.parametrize("max_norm", [0.05, 1e6, None])
@pytest.mark.parametrize("sizes", [(131, 7, 13), (50, 33, 2), (300, 16, 40)])
def test_matches_the_reference(device, sizes, max_norm):
    assert_matches_reference(
        pyvox.write, write_inputs(*sizes, max_norm=max_norm, rate=-0.3), EVERYTHING, device
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_masked_tokens_add_nothing_even_if_nan(device, weighted):
    inputs = write_inputs()
    dropped = ~inputs["mask"]
    if weighted:
        inputs["mask"] = inputs["mask"] * torch.randn(131)
    clean = assert_matches_reference(pyvox.write, inputs, EVERYTHING, device)
    inputs["activations"][dropped], inputs["targets"][dropped] = torch.nan, torch.inf
    dirty = assert_matches_reference(pyvox.write, inputs, EVERYTHING, device)
    assert all(relative_error(dirty[name], clean[name]) < 1e-6 for name in clean)


@pytest.mark.parametrize("tokens", [0, 9])
def test_no_tokens_write_zero(device, tokens):
    inputs = write_inputs(tokens) | {"mask": torch.zeros(tokens)}
    assert not any(
        v.any() for v in assert_matches_reference(pyvox.write, inputs, EVERYTHING, device).values()
    )


def test_each_scene_of_a_batch_is_clipped_alone(device):
    out = assert_matches_reference(pyvox.write, write_inputs(batch=(3,)), EVERYTHING, device)
    assert out["out"].norm(dim=(1, 2)).tolist() == pytest.approx([0.05] * 3)


def test_two_writes_in_a_row(device):
    def twice(activations, **rest):
        first = pyvox.write(activations, **rest)
        return first + pyvox.write(activations + (rest["targets"] @ first), **rest)

    inputs = moved(write_inputs(), device)
    before = {name: value.clone() for name, value in inputs.items()}
    assert_matches_reference(twice, inputs, EVERYTHING, device)
    assert all(torch.equal(inputs[name], before[name]) for name in inputs)


@pytest.mark.parametrize("seed", range(8))
def test_random_problems(cpu_kernels, threads, seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    inputs = write_inputs(draw.choice([1, 97, 5003]), draw.randint(2, 70), draw.randint(2, 70))
    by = draw.sample(EVERYTHING, draw.randint(1, 4))
    first, again = (assert_matches_reference(pyvox.write, inputs, by) for _ in range(2))
    assert all(torch.equal(first[name], again[name]) for name in first)
