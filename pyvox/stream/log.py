"""The record of one step. A stream returns it and keeps none, so its memory does not grow."""

import hashlib
import json
import resource
import sys
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from pyvox.model.state import SceneState
from pyvox.model.streaming import StreamModel


@dataclass(frozen=True)
class StepRecord:
    """Plain values: `dataclasses.asdict` makes it a line of JSON."""

    scene: str  # the stream's name
    step: int  # from 0, after the warm-up
    frame: str
    action: str
    balance: float | None  # after the step; None without a budget
    model_hash: str  # of the weights and the config
    state_before: str  # checksums
    state_after: str
    anchors: int  # supported voxels in the token pack
    proposed_norms: dict[str, float]  # by written site
    applied_norms: dict[str, float]  # the change that survived rounding
    error_before: dict[str, float]  # of the prediction from the old state; empty if no feedback was formed
    work: dict[str, int]  # by op
    calls: dict[str, int]
    seconds: float
    peak_bytes: int  # of the process, or of torch on a GPU


def model_hash(model: StreamModel) -> str:
    tensors, metadata = model.saved()
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for tensor in tensors.values():
        digest.update(tensor.cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]


def checksum(state: SceneState) -> str:
    density, color = (
        field.detach().cpu().contiguous().numpy().data for field in (state.density, state.color)
    )
    return f"{zlib.crc32(color, zlib.crc32(density)):08x}"


def norms(matrices: Mapping[str, Tensor]) -> dict[str, float]:
    return {site: float(matrix.norm()) for site, matrix in matrices.items()}


def peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
