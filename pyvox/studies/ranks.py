"""Sharing units of work among the processes that `torchrun` starts."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist

from pyvox.errors import InputError

_LONGEST_UNIT = timedelta(days=14)


class Ranks:
    """The first free rank takes the next unit.

    They meet in a key-value store, not a process group, so training inside a unit stays in its own process.
    """

    def __init__(self) -> None:
        self.rank, self.size = 0, int(os.environ.get("WORLD_SIZE", "1"))
        self._store: dist.Store | None = None
        if self.size > 1:
            store, self.rank, _ = next(dist.rendezvous("env://"))
            # The store outlives restarts and earlier runs, whose claims must not count.
            prefix = f"pyvox-study/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}"
            run_number = store.add(f"{prefix}/runs/{self.rank}", 1)
            self._store = dist.PrefixStore(f"{prefix}/{run_number}", store)

    def claim(self, name: str) -> bool:
        return self._store is None or self._store.add(f"claimed/{name}", 1) == 1

    def finish(self, name: str) -> None:
        if self._store is not None:
            self._store.set(f"finished/{name}", "")

    def wait(self, name: str) -> None:
        if self._store is not None:
            self._store.wait([f"finished/{name}"], _LONGEST_UNIT)


def choose_device(name: str | None) -> torch.device:
    """The named device; by default this rank's GPU, or the CPU where there is none."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        if device.type == "cuda" and device.index is None and torch.cuda.is_available():
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"the device '{name}' is not available: {str(error).splitlines()[0]}") from error
    return device
