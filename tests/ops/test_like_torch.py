"""What every op shares: dtypes, strides, modes, compilation, errors and work counts."""

import math
import multiprocessing

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import pyvox
from tests.ops import oracle
from tests.ops.oracle import assert_matches_reference, moved, relative_error, values_and_gradients

CASES = {  # op: inputs, and those with gradients
    "render": (lambda: oracle.render_inputs(rays=(2, 3, 4), samples=5), ("density", "color")),
    "lift": (oracle.lift_inputs, ("features",)),
    "write": (oracle.write_inputs, ("activations", "targets", "gate", "projection")),
    "depth_cue": (oracle.cue_inputs, ("sigma",)),
    "reproject": (lambda: {"points": torch.randn(99, 3), "cameras": oracle.ring_cameras(2)}, ()),
}
each_op = pytest.mark.parametrize("name", CASES)
each_differentiable_op = pytest.mark.parametrize("name", [name for name in CASES if CASES[name][1]])


def case(name, device="cpu"):
    return getattr(pyvox, name), moved(CASES[name][0](), device), CASES[name][1]


def outputs(out):
    return [value for value in (out if isinstance(out, tuple) else [out]) if value is not None]


@each_op
def test_strided_inputs(device, name):
    def scrambled(value):
        if not torch.is_tensor(value) or value.ndim == 0:
            return value
        reverse = list(range(value.ndim))[::-1]
        return torch.stack([value.permute(reverse)] * 2, -1)[..., 1].permute(reverse)

    op, inputs, by = case(name, device)
    plain = values_and_gradients(op, inputs, by)
    strided = values_and_gradients(op, {key: scrambled(value) for key, value in inputs.items()}, by)
    assert all(relative_error(strided[key], plain[key]) < 1e-5 for key in plain)


@each_differentiable_op
@pytest.mark.parametrize("upstream", ["expanded", "strided"])
def test_upstream_gradients_of_any_layout(device, name, upstream):
    def loss(**inputs):
        values = outputs(op(**inputs))
        if upstream == "expanded":
            return sum(value.sum() for value in values)
        return torch.cat([value.reshape(len(value), -1) for value in values], 1)

    op, inputs, by = case(name)
    assert_matches_reference(loss, inputs, by, device)


@pytest.mark.parametrize("name", ["render", "lift", "write"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_inputs_are_summed_in_float32(device, name, dtype):
    op, inputs, by = case(name, device)
    inputs |= {key: inputs[key].to(dtype) for key in by[:2]}
    assert all(
        value.dtype == torch.float32 for value in assert_matches_reference(op, inputs, (), device).values()
    )
    assert assert_matches_reference(op, inputs, by, device, tolerance=1e-2)[f"d_{by[0]}"].dtype == dtype


@each_op
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_changes_nothing(device, name, dtype):
    op, inputs, _ = case(name, device)
    with torch.autocast(device.type, dtype):
        cast = outputs(op(**inputs))
    assert all(torch.equal(a, b) for a, b in zip(cast, outputs(op(**inputs)), strict=True))


@each_op
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_modes_without_gradients(device, name, mode):
    op, inputs, by = case(name, device)
    expected = outputs(op(**inputs))
    with mode():
        out = outputs(op(**inputs | {key: inputs[key].requires_grad_() for key in by}))
    assert all(torch.equal(a, b) and not a.requires_grad for a, b in zip(out, expected, strict=True))


@each_differentiable_op
def test_float64_passes_gradcheck(name):
    op, inputs, by = case(name)
    inputs = moved(inputs, "cpu", wide=True)
    leaves = [inputs[key].requires_grad_() for key in by]
    assert torch.autograd.gradcheck(
        lambda *values: outputs(op(**inputs | dict(zip(by, values, strict=True))))[0], leaves, fast_mode=True
    )


@each_op
def test_compiles_to_one_graph(device, name, monkeypatch):
    monkeypatch.undo()
    torch.compiler.reset()
    op, inputs, by = case(name, device)
    compiled = values_and_gradients(torch.compile(op, fullgraph=True, backend="aot_eager"), inputs, by)
    eager = values_and_gradients(op, inputs, by)
    assert all(relative_error(compiled[key], eager[key]) < 1e-5 for key in eager)


def test_a_training_step_compiles_with_inductor_for_any_ray_count(monkeypatch):
    def step(features, cameras, points, bounds, origins, directions):
        grid = pyvox.lift(features, cameras, points).mean.T.reshape(5, 4, 4, 4)
        return pyvox.render(
            grid[0], grid[1:], bounds, origins, directions, 7, band=(0.5, 1.5), background=1.0
        )

    monkeypatch.undo()
    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    for count in (11, 23):
        rays = oracle.render_inputs(rays=(count,))
        inputs = oracle.lift_inputs(points=64) | {
            key: rays[key] for key in ("bounds", "origins", "directions")
        }
        with pyvox.count_work() as work:
            got = values_and_gradients(compiled, inputs, ["features"])
        eager = values_and_gradients(step, inputs, ["features"])
        assert all(relative_error(got[key], eager[key]) < 1e-5 for key in eager)
        assert work.by_op["render"] == count * 7 * 5


@each_op
def test_opcheck(device, name, request, monkeypatch):
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func.namespace == "pyvox":
                calls.append((func, args))
            return func(*args, **kwargs or {})

    monkeypatch.undo()
    calls = []
    op, inputs, by = case(name, device)
    with Recorder():
        values_and_gradients(op, inputs, by)
    assert len(calls) == (0 if "reference" in request.node.name else 1 if name == "reproject" else 2)
    for index, (func, args) in enumerate(calls):
        torch.library.opcheck(func, [a.detach() if index and torch.is_tensor(a) else a for a in args])


def test_work_depends_on_shapes_alone(device):
    with pyvox.count_work() as work:
        for name in CASES:
            op, inputs, by = case(name, device)
            with pyvox.count_work() as inner:
                values_and_gradients(op, inputs, by)
            assert inner.calls == {name: 1}
    expected = {
        "render": 24 * 5 * 4,
        "lift": 3 * 71 * 5,
        "write": 131 * 7 * 13,
        "depth_cue": 213,
        "reproject": 198,
    }
    assert work.by_op == expected
    assert work.total == sum(expected.values())


@each_op
def test_errors_name_the_argument(name):
    op, inputs, by = case(name)
    for index, (key, value) in enumerate(inputs.items()):
        if not torch.is_tensor(value):
            continue
        wrong = [
            value[None, None].expand(2, 2, *value.shape)
            if key not in ("origins", "directions")
            else value[..., :2]
        ]
        wrong += [value.numpy()] if key not in ("bounds", "sigma") else []
        wrong += [value.long()] if key != "mask" else []
        wrong += [value.to("meta")] if index else []
        if key not in (*by, "origins", "directions") and value.is_floating_point():
            wrong.append(value.clone().requires_grad_())
        for bad in wrong:
            with pytest.raises((TypeError, ValueError), match=key):
                op(**inputs | {key: bad})


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("render", "samples", 0),
        ("render", "samples", 2.5),
        ("render", "activation", "tanh"),
        ("render", "padding", "reflect"),
        ("render", "density_scale", -1),
        ("render", "bounds", [[0, 0, 0], [1, 0, 1]]),
        ("render", "bounds", [[0, 0, 0], [1, math.nan, 1]]),
        ("render", "origins", torch.zeros(2, 3, 5, 3)),
        ("render", "background", torch.zeros(4)),
        ("render", "near", torch.zeros(7)),
        ("render", "band", 1.0),
        ("lift", "prior", torch.zeros(3)),
        ("lift", "mask", torch.ones(3, 13)),
        ("write", "max_norm", 0),
        ("write", "rate", math.nan),
        ("depth_cue", "sigma", 0.0),
    ],
)
def test_bad_options_are_named(name, key, value):
    op, inputs, _ = case(name)
    with pytest.raises((TypeError, ValueError), match=key):
        op(**inputs | {key: value})


def test_features_of_another_size_point_to_resized():
    with pytest.raises(ValueError, match=r"cameras\.resized"):
        pyvox.lift(**oracle.lift_inputs() | {"features": torch.zeros(3, 5, 6, 8)})


@each_differentiable_op
def test_a_second_derivative_is_refused(name):
    op, inputs, by = case(name)
    leaf = inputs[by[0]].requires_grad_()
    (gradient,) = torch.autograd.grad(outputs(op(**inputs))[0].sum(), leaf, create_graph=True)
    with pytest.raises(RuntimeError, match="second derivative"):
        torch.autograd.grad(gradient.square().sum() + leaf.sum(), leaf)


@each_differentiable_op
def test_lazy_tensors_are_read_as_their_values(name):
    op, inputs, by = case(name)
    leaf = inputs[by[0]].requires_grad_()
    out = outputs(op(**inputs))[0]
    assert torch.equal(outputs(op(**inputs | {by[0]: torch._neg_view(-leaf)}))[0], out)
    assert not torch.autograd.grad(out.sgn().sum(), leaf)[0].any()  # sgn's gradient has no memory.


@each_differentiable_op
def test_what_a_hook_unpacks_is_read_as_its_values(name):
    def negate_lazily(tensor):
        return torch._neg_view(-tensor) if tensor.is_floating_point() else tensor

    expected = values_and_gradients(*(given := case(name)))
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, negate_lazily):
        torch.testing.assert_close(values_and_gradients(*given), expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
def test_forward_mode_is_refused():
    op, inputs, _ = case("write")
    with forward_ad.dual_level(), pytest.raises(NotImplementedError):
        op(**inputs | {"gate": forward_ad.make_dual(inputs["gate"], inputs["gate"])})


def test_the_profiler_sees_the_ops():
    op, inputs, _ = case("write")
    with torch.autograd.profiler.profile() as profile:
        op(**inputs)
    assert "pyvox::write" in {event.name for event in profile.function_events}


def test_a_missing_backend_is_not_replaced(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    op, inputs, _ = case("write")
    with pyvox.backend("triton"), pytest.raises((ValueError, RuntimeError), match="triton"):
        op(**inputs)
    with pytest.raises(ValueError, match="backend must be"), pyvox.backend("cuda"):
        pass


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@each_op
def test_a_second_gpu_and_a_side_stream(name):
    op, inputs, by = case(name)
    with torch.cuda.stream(torch.cuda.Stream("cuda:1")), torch.cuda.device(0):
        assert_matches_reference(op, inputs, by, "cuda:1")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_hang(threads):
    inputs = oracle.render_inputs(rays=(999,))
    expected = pyvox.render(**inputs).depth.tolist()

    def child():
        assert pyvox.render(**inputs).depth.tolist() == expected

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0


@each_op
@pytest.mark.parametrize("seed", range(4))
def test_garbage_values_stay_in_bounds(cpu_kernels, threads, name, seed):
    """Under `make sanitize`, any stray access ends the run."""
    torch.manual_seed(seed)
    op, inputs, by = case(name)
    if name == "render":
        inputs |= {"near": torch.rand(2, 3, 4), "far": 3 * torch.rand(2, 3, 4), "padding": "zeros"}
    shapes = {key: value.shape for key, value in values_and_gradients(op, inputs, by).items()}
    garbage = torch.tensor([math.nan, math.inf, -math.inf, 3e38, -3e38, 1e-45, 0])
    for key, value in inputs.items():
        for tensor in (value.intrinsics, value.cam_to_world) if key == "cameras" else [value]:
            if torch.is_tensor(tensor) and tensor.is_floating_point() and key not in ("bounds", "sigma"):
                noise = garbage[torch.randint(len(garbage), tensor.shape)]
                tensor.copy_(torch.where(torch.rand(tensor.shape) < 0.1, noise, tensor))
    assert {key: value.shape for key, value in values_and_gradients(op, inputs, by).items()} == shapes
