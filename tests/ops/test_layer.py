import random

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

from pyvox.ops.layer import layer


def drawn(seed):
    """Sizes on either side of a vector, a tile and a run."""
    dice = random.Random(seed)
    axes, activation = [0, 2, 3][seed % 3], ["none", "silu", "gelu"][seed // 3 % 3]
    inputs, outputs = (dice.choice([1, 3, 5, 8, 12, 16, 23, 35]) for _ in range(2))
    rows = [dice.choice([1, 2, 5]), dice.choice([1, 3, 7]), dice.choice([1, 2, 4, 5, 12, 13, 129, 261])]
    tensors = {"values": torch.randn(*rows, inputs), "weight": torch.randn(outputs, inputs, *[3] * axes) / 3}
    optional = {"bias": torch.randn(outputs), "addend": torch.randn(*rows, outputs)}
    optional |= {} if axes else {"gate": torch.rand(rows)}
    return tensors | {name: value for name, value in optional.items() if dice.random() < 0.6}, activation


def defined(values, weight, activation, bias=None, gate=None, addend=0):
    if weight.ndim == 5:
        sums = F.conv3d(values.movedim(-1, 0), weight, bias, padding=1).movedim(0, -1)
    elif weight.ndim == 4:
        sums = F.conv2d(values.movedim(-1, 1), weight, bias, padding=1).movedim(1, -1)
    else:
        sums = F.linear(values, weight, bias)
    sums = (sums if gate is None else gate[..., None] * sums) + addend
    return sums if activation == "none" else getattr(F, activation)(sums)


def with_gradients(function, tensors, activation, dtype, frozen=("gate",)):
    tensors = {name: t.detach().to(dtype).requires_grad_(name not in frozen) for name, t in tensors.items()}
    out = function(**tensors, activation=activation)
    upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(dtype)
    return out, *torch.autograd.grad(out, [t for t in tensors.values() if t.requires_grad], upstream)


@pytest.mark.parametrize("seed", range(36))
def test_values_and_gradients_match_torch(cpu_kernels, threads, seed):
    tensors, activation = drawn(seed)
    frozen = ["gate", *[(), ("values",), ("weight",), ("weight", "bias")][seed % 4]]
    ours = with_gradients(layer, tensors, activation, torch.float32, frozen)
    theirs = with_gradients(defined, tensors, activation, torch.float64, frozen)
    for actual, expected in zip(ours, theirs, strict=True):
        assert (actual - expected).norm() <= 1e-5 * expected.norm()
    assert all(map(torch.equal, ours, with_gradients(layer, tensors, activation, torch.float32, frozen)))


@pytest.mark.parametrize("seed", range(9))
def test_float64_runs_on_torchs_layers(seed):
    tensors, activation = drawn(seed)
    ours, theirs = (with_gradients(each, tensors, activation, torch.float64) for each in (layer, defined))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("activation", ["silu", "gelu"])
def test_activations_hold_far_from_zero(cpu_kernels, activation):
    values = torch.cat([torch.linspace(-12, 12, 999), torch.tensor([-1e18, -100, 100, 1e18])])[:, None]
    tensors = {"values": values, "weight": torch.ones(1, 1)}
    ours = with_gradients(layer, tensors, activation, torch.float32, ["weight"])
    theirs = with_gradients(defined, tensors, activation, torch.float64, ["weight"])
    torch.testing.assert_close(ours, theirs, check_dtype=False, atol=3e-6, rtol=3e-6)


def test_nan_reaches_only_its_neighbours(cpu_kernels):
    values, weight = torch.randn(4, 5, 11, 3), torch.randn(5, 3, 3, 3, 3)
    values[1, 0, 7, 2] = torch.nan
    assert torch.equal(layer(values, weight, None, "silu").isnan(), defined(values, weight, "silu").isnan())


@pytest.mark.parametrize(("rows", "window"), [((0,), ()), ((0, 4, 4), (3, 3))])
def test_no_rows_give_zero_gradients(cpu_kernels, rows, window):
    tensors = {"values": torch.ones(*rows, 2), "weight": torch.ones(3, 2, *window), "bias": torch.ones(3)}
    out, _, d_weight, d_bias = with_gradients(layer, tensors, "gelu", torch.float32)
    assert out.shape == (*rows, 3) and not d_weight.any() and not d_bias.any()


def test_strided_inputs_and_autocast():
    values, weight = torch.randn(7, 9).T, torch.randn(7, 4).T
    torch.testing.assert_close(layer(values, weight), values @ weight.T)
    with torch.autocast("cpu"):
        assert layer(values, weight).dtype == torch.bfloat16


def test_opcheck():
    values, weight, bias = (
        torch.randn(shape, requires_grad=True) for shape in [(2, 3, 4, 2), (3, 2, 3, 3), 3]
    )
    torch.library.opcheck(torch.ops.pyvox.layer, (values, weight, bias, None, None, "silu", True))


def test_compiles_as_one_graph():
    tensors, activation = drawn(5)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    ours, theirs = (with_gradients(each, tensors, activation, torch.float32) for each in (compiled, layer))
    assert all(map(torch.equal, ours, theirs))


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("weight", torch.ones(3, 2, 5, 5)),
        ("values", torch.ones(4, 3)),
        ("bias", torch.ones(2)),
        ("gate", torch.ones(3)),
        ("gate", torch.ones(4, requires_grad=True)),
        ("addend", torch.ones(4, 1)),
        ("activation", "relu"),
    ],
)
def test_errors_name_the_argument(name, wrong):
    with pytest.raises(ValueError, match=f"^{name}"):
        layer(**{"values": torch.ones(4, 2), "weight": torch.ones(3, 2), name: wrong})


def traced_without_gradients(function):
    def run(values):
        with torch.no_grad():
            graph = make_fx(function)(values.detach())
        return graph(values)

    return run


@pytest.mark.parametrize("hide", [torch.vmap, traced_without_gradients])
def test_a_gradient_that_forward_could_not_foresee(hide):
    values, weight = torch.randn(2, 5, 3, requires_grad=True), torch.randn(4, 3)
    out = hide(lambda rows: layer(rows, weight, None, "gelu"))(values)
    expected = torch.autograd.grad(defined(values, weight, "gelu").sum(), values)
    torch.testing.assert_close(torch.autograd.grad(out.sum(), values), expected)


def test_the_result_may_be_changed_in_place():
    values, weight = torch.randn(5, 3, requires_grad=True), torch.randn(4, 3)
    ours, theirs = (
        torch.autograd.grad(each(values, weight, activation="silu").mul_(2).sum(), values)
        for each in (layer, defined)
    )
    torch.testing.assert_close(ours, theirs)
