import os
import subprocess
import sys

import pytest

import pyvox
from pyvox import native


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, check=True
    ).stdout


def test_public_names():
    ops = {"render", "lift", "write", "depth_cue", "reproject", "fill", "backend", "count_work"}
    types = {"Cameras", "Frames", "Scene", "Rendering", "Lifted"}
    assert set(pyvox.__all__) == ops | types | {"read", "choose_frames"}
    assert all(callable(getattr(pyvox, name)) for name in pyvox.__all__)
    with pytest.raises(AttributeError, match="rendr"):
        _ = pyvox.rendr


def test_import_loads_only_torch_and_the_ops():
    code = "import sys, torch; before = set(sys.modules); import pyvox; print(*set(sys.modules) - before)"
    loaded = python(code).split()
    assert "pyvox.ops.render" in loaded
    heavy = (
        "scipy",
        "matplotlib",
        "triton",
        "PIL",
        "torch._dynamo",
        "pyvox.data",
        "pyvox.model",
        "pyvox.studies",
    )
    assert [name for name in loaded if name.startswith(heavy)] == []


def test_the_instruction_set_can_be_overridden():
    slowest = native.instruction_sets()[0]
    assert (
        python("from pyvox import native; print(native.instruction_set())", PYVOX_ISA=slowest).strip()
        == slowest
    )
    with pytest.raises(ValueError, match="instruction sets"), native.use_instruction_set("mmx"):
        pass
