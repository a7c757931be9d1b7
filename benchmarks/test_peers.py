"""render against the same marcher in Dr.Jit. It needs `pip install ".[peers]"` and LLVM 19."""

import pytest
import torch

import pyvox
from benchmarks import workloads
from benchmarks.test_ops import HEADLINE, each

dr = pytest.importorskip("drjit")
if not dr.has_backend(dr.JitBackend.LLVM):
    pytest.skip("Dr.Jit found no LLVM; set DRJIT_LIBLLVM_PATH", allow_module_level=True)
from drjit.llvm import Array3f, Float, TensorXf, Texture3f, UInt  # noqa: E402


def march(texture, origins, directions, samples):
    """Through the box from -1 to 1."""
    directions = dr.normalize(directions)
    a, b = (-1 - origins) / directions, (1 - origins) / directions
    enter = dr.maximum(dr.max(dr.minimum(a, b)), 0)
    step = dr.maximum(dr.min(dr.maximum(a, b)) - enter, 0) / samples

    def take_step(index, light, color, depth):
        distance = enter + (Float(index) + 0.5) * step
        logit, *rgb = texture.eval(0.5 * (origins + distance * directions) + 0.5)
        passing = dr.exp(-step * (dr.maximum(logit, 0) + dr.log(1 + dr.exp(-dr.abs(logit)))))
        weight = light * (1 - passing)
        return index + 1, light * passing, color + weight * Array3f(rgb), depth + weight * distance

    start = UInt(0), Float(1), Array3f(0), Float(0)
    _, light, color, depth = dr.while_loop(
        start, lambda index, *_: index < samples, take_step, mode="symbolic"
    )
    out = color, depth, 1 - light
    dr.eval(out)
    dr.sync_thread()
    return out


@each([case for case in HEADLINE if case[1] is workloads.render])
def test_drjit(compare, case):
    """Dr.Jit gets its texture and rays ready-made, and its tracing is frozen out of the timing."""
    inputs = workloads.render(*case[2]).inputs
    dr.set_thread_count(torch.get_num_threads())
    grid = torch.cat([inputs["density"][None], inputs["color"]]).permute(1, 2, 3, 0).contiguous()
    texture = Texture3f(TensorXf(grid.numpy()))
    rays = [Array3f(inputs[name].T.contiguous().numpy()) for name in ("origins", "directions")]
    depth = march(texture, *rays, inputs["samples"])[1]
    torch.testing.assert_close(
        torch.from_numpy(depth.numpy()), pyvox.render(**inputs).depth, rtol=1e-3, atol=1e-4
    )
    frozen = dr.freeze(march)
    contenders = {
        "pyvox": lambda: pyvox.render(**inputs),
        "Dr.Jit": lambda: march(texture, *rays, inputs["samples"]),
        "Dr.Jit, frozen": lambda: (frozen(texture, *rays, inputs["samples"]), dr.sync_thread()),
    }
    compare(f"{case[0]}, against Dr.Jit", contenders, floor=2)
