"""Each op through its public call, against the reference in eager mode and under torch.compile."""

import pytest
import torch

from benchmarks import workloads as w
from pyvox import native

RENDER_FLOOR = 20 if native.instruction_set() == "avx512" else 10

# Name, workload, its arguments, and the least ratio: one, or forward's and backward's where that is mostly zeroing.
HEADLINE = [
    ("render 16³ × 1,024 rays × 64", w.render, (16, (32, 32), 64), RENDER_FLOOR),
    ("render 32³ × 20,480 rays × 64", w.render, (32, (128, 160), 64), RENDER_FLOOR),
    ("render 128³ × 65,536 rays × 128", w.render, (128, (256, 256), 128), RENDER_FLOOR),
    ("lift 3 views × 8 channels × 16³", w.lift, (3, 8, (16,)), 3),
    ("lift 12 views × 8 channels × 32³", w.lift, (12, 8, (32,)), 10),
    ("lift 12 views × 32 channels × 64³", w.lift, (12, 32, (64,)), 10),
    ("write 4,096 tokens × 8 × 16", w.write, (4096, 8, 16), 1),
    ("write 32,768 tokens × 32 × 64", w.write, (32768, 32, 64), 2),
    ("write 262,144 tokens × 32 × 64", w.write, (262144, 32, 64), 2),
    ("depth_cue 12 views × 32³", w.depth_cue, (12, (32,)), 5),
    ("reproject 2 views × 245,760 points", w.reproject, (2, 245760), 5),
]
MEMORY_BOUND = (
    "lift 8 views × 16 channels × 10,000 points at 480×640",
    w.lift,
    (8, 16, 10000, (480, 640)),
    (3, 1),
)
AWKWARD = [
    ("render 128³ × 16,384 scattered rays × 128", w.render, (128, 16384, 128), 3),
    ("render 256³ × 1,000 scattered rays × 64", w.render, (256, 1000, 64), 3),
    ("render 256³ × 30,000 scattered rays × 128", w.render, (256, 30000, 128), 3),
    ("render 37×50×61 × 1,001 scattered rays × 33, 1 channel", w.render, ((37, 50, 61), 1001, 33, 1), 3),
    ("render 48³ × 4,096 scattered rays × 64, 64 channels", w.render, (48, 4096, 64, 64), 3),
    ("lift 1 view × 1 channel × 1,000 points", w.lift, (1, 1, 1000), 3),
    ("lift 7 views × 3 channels × 100,003 points", w.lift, (7, 3, 100003, (241, 319)), 3),
    ("lift 4 views × 64 channels × 1,000 points at 480×640", w.lift, (4, 64, 1000, (480, 640)), (3, 1)),
    MEMORY_BOUND,
    ("lift 8 views × 3 channels × 100,000 points at 480×640", w.lift, (8, 3, 100000, (480, 640)), 3),
    ("write 1,000 tokens × 256 × 256", w.write, (1000, 256, 256), 1),
    ("write 1,000 tokens × 3 × 5", w.write, (1000, 3, 5), 1),
    ("write 20,001 tokens × 64 × 1", w.write, (20001, 64, 1), 1),
    ("depth_cue 3 views × 1,000 points", w.depth_cue, (3, 1000), 3),
    ("reproject 1 view × 1,000 points", w.reproject, (1, 1000), 3),
    ("reproject 1 view × 1,000 points at 1080×1920", w.reproject, (1, 1000, (1080, 1920)), 3),
]
LAUNCH, GPU_WRITE = {"eager": 2}, {"eager": 2, "compiled": 1.5}
GPU_RENDER, GPU_LIFT = {"eager": 10, "compiled": 4}, {"eager": 5, "compiled": 3}
GPU = [
    ("render 16³ × 1,024 rays × 64", w.render, (16, (32, 32), 64), LAUNCH),
    ("render 32³ × 20,480 rays × 64", w.render, (32, (128, 160), 64), GPU_RENDER),
    ("render 128³ × 640×480 rays × 128", w.render, (128, (480, 640), 128), GPU_RENDER),
    ("render 256³ × 1920×1080 rays × 256", w.render, (256, (1080, 1920), 256), GPU_RENDER),
    ("lift 3 views × 8 channels × 16³", w.lift, (3, 8, (16,)), LAUNCH),
    ("lift 12 views × 8 channels × 32³", w.lift, (12, 8, (32,)), GPU_LIFT),
    ("lift 12 views × 32 channels × 64³", w.lift, (12, 32, (64,)), GPU_LIFT),
    ("lift 50 views × 64 channels × 128³", w.lift, (50, 64, (128,)), GPU_LIFT),
    ("write 4,096 tokens × 8 × 16", w.write, (4096, 8, 16), LAUNCH),
    ("write 262,144 tokens × 32 × 64", w.write, (262144, 32, 64), GPU_WRITE),
    ("write 2,097,152 tokens × 32 × 64", w.write, (2097152, 32, 64), GPU_WRITE),
]
LARGEST_TEMPORARY = 2**28  # Elements. A larger baseline runs in parts.

both_passes = pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])


def each(cases):
    return pytest.mark.parametrize(
        "case", cases, ids=[case[0].replace("×", "x").replace("³", "^3") for case in cases]
    )


def run_case(compare, case, backward, device):
    name, build, arguments, floor = case
    floor = floor[backward] if isinstance(floor, tuple) else floor
    work = build(*arguments).to(device)
    if backward and not work.by:
        pytest.skip("it has no gradient")
    parts = 1 << (work.size // (LARGEST_TEMPORARY + 1)).bit_length()
    torch.compiler.reset()
    contenders = {
        "pyvox": work.runner(work.op, backward),
        "eager": work.runner(work.op, backward, "reference", parts),
        "compiled": work.runner(
            torch.compile(work.op, fullgraph=True, dynamic=False), backward, "reference", parts
        ),
    }
    if floor is LAUNCH:
        del contenders["compiled"]
    beside = {"reassociated": work.runner(w.reassociated_write, backward)} if build is w.write else None
    if build is w.render and device == "cpu" and case in HEADLINE:
        beside = {"split": work.runner(w.split_render, backward, "reference")}
    if case is MEMORY_BOUND and not backward:
        beside = {"features.sum()": work.inputs["features"].sum}
    name += ", with backward" * backward
    compare(name, contenders, floor, beside=beside, device=device, least_bytes=work.least_bytes(backward))


@both_passes
@each(HEADLINE)
def test_headline(compare, case, backward):
    run_case(compare, case, backward, "cpu")


@both_passes
@each(AWKWARD)
def test_awkward(compare, case, backward):
    run_case(compare, case, backward, "cpu")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
class TestGpu:
    @both_passes
    @each(GPU)
    def test_op(self, compare, case, backward):
        run_case(compare, case, backward, "cuda")

    def test_bandwidth(self, compare):
        """The ceiling for every other row's GB/s."""
        source, target = torch.rand(2, 2**28, device="cuda")
        compare(
            "copy of 1 GB",
            {"pyvox": lambda: target.copy_(source)},
            device="cuda",
            least_bytes=2 * source.nbytes,
        )
