"""Data-parallel steps under torchrun."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn


@contextmanager
def ranks(device: torch.device, enabled: bool = True) -> Iterator[tuple[int, int]]:
    """Yield (rank, world size), joining torchrun's process group if nobody has yet; (0, 1) without one."""
    joins = enabled and int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized()
    if joins:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield (dist.get_rank(), dist.get_world_size()) if enabled and dist.is_initialized() else (0, 1)
    finally:
        if joins:
            dist.destroy_process_group()


def copy_from_first_rank(model: nn.Module) -> None:
    for tensor in model.state_dict().values():
        shared = tensor.contiguous()
        dist.broadcast(shared, 0)
        tensor.copy_(shared)


def sum_over_ranks(parameters: Sequence[Tensor], figures: Tensor) -> Tensor:
    """Sum the gradients in place and return the summed `figures`, in one message."""
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
    # Adam skips a parameter without a gradient, so one that no rank used must stay without.
    used = figures.new_tensor([p.grad is not None for p in parameters])
    parts = [*gradients, figures, used]
    message = torch.cat([part.reshape(-1) for part in parts])
    dist.all_reduce(message)
    *sums, figures, used = message.split([part.numel() for part in parts])
    for parameter, gradient, total, count in zip(parameters, gradients, sums, used.tolist(), strict=True):
        parameter.grad = gradient.copy_(total.view(gradient.shape)) if count else None
    return figures
