import contextlib

import pytest
import torch

import pyvox
from pyvox import native
from pyvox.ops import library
from pyvox.ops.backends import available_backends

CPU = [f"cpu-{name}" for name in native.instruction_sets()]
TRITON = ["triton"] if "triton" in available_backends() else []


@contextlib.contextmanager
def running_on(name):
    kind, _, instruction_set = name.partition("-")
    with pyvox.backend(kind), native.use_instruction_set(instruction_set or native.instruction_set()):
        yield torch.device("cuda" if kind == "triton" and torch.cuda.is_available() else "cpu")


@pytest.fixture(params=["reference", *CPU, *TRITON])
def device(request):
    """Selects each backend in turn, and gives the device for its tensors. Without a GPU, Triton is interpreted."""
    with running_on(request.param) as chosen:
        yield chosen


@pytest.fixture(params=CPU)
def cpu_kernels(request):
    with running_on(request.param):
        yield


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


@pytest.fixture(autouse=True)
def _seeded_and_poisoned(monkeypatch):
    """Outputs start as NaN, so that an element which a kernel fails to write shows."""
    torch.manual_seed(0)

    def poisoned(allocate):
        def wrapper(*args, **kwargs):
            tensor = allocate(*args, **kwargs)
            return (
                tensor.fill_(torch.nan)
                if type(tensor) is torch.Tensor and tensor.is_floating_point()
                else tensor
            )

        return wrapper

    for owner, name in ((torch.Tensor, "new_empty"), (library, "_empty_strided_cpu")):
        monkeypatch.setattr(owner, name, poisoned(getattr(owner, name)))
