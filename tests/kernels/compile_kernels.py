"""Compiles what the public ops launch, for a GPU that need not be there, and prints a JSON line per kernel.

Run without TRITON_INTERPRET: python compile_kernels.py TARGET [CASE ...]
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

import pyvox
from pyvox.ops import backends

TARGETS = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}
CUOBJDUMP = Path(triton.__file__).parent / "backends" / "nvidia" / "bin" / "cuobjdump"


def leaf(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, requires_grad=True)


def differentiate(*outputs):
    sum(output.sum() for output in outputs if output is not None and output.requires_grad).backward()


def cameras(views=3, size=(16, 20)):
    return pyvox.Cameras(torch.eye(3), torch.eye(4).expand(views, 4, 4), size)


def render(rays, channels=3, samples=128, dtype=torch.float32, poses=False, **options):
    color = leaf(channels, 40, 40, 40, dtype=dtype) if channels else None
    origins = leaf(rays, 3).requires_grad_(poses)
    box = [[0, 0, 0], [1, 1, 1]]
    differentiate(
        *pyvox.render(leaf(40, 40, 40, dtype=dtype), color, box, origins, origins, samples, **options)
    )


def lift(points, channels, dtype=torch.float32, extras=False):
    inputs = leaf(3, channels, 16, 20, dtype=dtype), cameras(), torch.empty(points, 3)
    options = {}
    if extras:
        prior = [torch.empty(points, *shape) for shape in ([channels], [channels], [], [3])]
        options = {"mask": torch.ones(3, 16, 20, dtype=torch.bool), "prior": tuple(prior)}
    differentiate(*pyvox.lift(*inputs, **options))


def write(tokens, inputs, outputs, dtype=torch.float32):
    tensors = leaf(tokens, inputs, dtype=dtype), leaf(tokens, outputs, dtype=dtype)
    differentiate(pyvox.write(*tensors, leaf(outputs), leaf(outputs, outputs)))


def project(points):
    pyvox.depth_cue(
        torch.empty(3, 16, 20), cameras(), torch.empty(points, 3), torch.ones((), requires_grad=True)
    )
    for return_indices in (False, True):
        pyvox.reproject(torch.empty(points, 3), cameras(), return_indices=return_indices)


def repeatably(case, *args):
    torch.use_deterministic_algorithms(True)
    case(*args)
    torch.use_deterministic_algorithms(False)


# Each takes a number to add to its count of rays, points or tokens.
CASES = {
    "render": lambda more: render(16384 + more),
    "render in place": lambda more: render(1 + more, 5, 64, torch.bfloat16, activation="relu"),
    "render options": lambda more: render(
        4096 + more, 3, 300, torch.float16, True, activation="exp", padding="zeros", band=(0.0, 1.0)
    ),
    "render repeatably": lambda more: repeatably(render, 1 + more, 0),
    "lift": lambda more: lift(16384 + more, 64),
    "lift in place": lambda more: lift(1 + more, 5, torch.float16, extras=True),
    "lift repeatably": lambda more: repeatably(lift, 1 + more, 8),
    "write": lambda more: write(16384 + more, 32, 64),
    "write odd": lambda more: write(1 + more, 70, 5, torch.bfloat16),
    "write wide": lambda more: write(1 + more, 67, 66),
    "project": lambda more: project(1 + more),
}


def resources(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        usage = subprocess.check_output([CUOBJDUMP, "-res-usage", file.name], text=True)
    return {name.lower(): int(size) for name, size in re.findall(r"\b(REG|STACK|LOCAL):(\d+)", usage)}


def compile_instead_of_running(target):
    """The dictionary that will collect every distinct compiled kernel."""
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: TARGETS[target],
    )
    triton.runtime.driver.set_active(driver)
    compiled, run = {}, triton.JITFunction.run

    def compile_only(self, *args, warmup, **options):
        binary = run(self, *args, warmup=True, **options)
        compiled[binary.hash] = binary

    triton.JITFunction.run = compile_only
    backends.choose = lambda *_, **__: "triton"
    if target == "gfx942":
        torch.version.hip = "present"
    return compiled


def main(target, *cases):
    compiled = compile_instead_of_running(target)
    for case in cases or CASES:
        for more in (0, 15, 16, 98):
            known = set(compiled)
            CASES[case](more)
            for binary in (binary for key, binary in compiled.items() if key not in known):
                row = {"case": case, "kernel": binary.name, "recompiled": more > 0}
                if "ptx" in binary.asm:
                    row["wide_loads"] = bool(re.search(r"ld\.global\S*\.v4", binary.asm["ptx"]))
                    row["wide_atomics"] = bool(re.search(r"(atom|red)\.global\S*\.v4", binary.asm["ptx"]))
                    row |= resources(binary.asm["cubin"]) if CUOBJDUMP.exists() else {}
                print(json.dumps(row), flush=True)
    return compiled


if __name__ == "__main__":
    main(*sys.argv[1:])
