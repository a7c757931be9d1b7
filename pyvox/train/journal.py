"""What a run keeps on disk in order to resume: its log and its latest checkpoint."""

import fcntl
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from pyvox.config import differences
from pyvox.errors import InputError
from pyvox.model.checkpoint import load_checkpoint, load_weights, save_checkpoint

Row = dict[str, float]


@dataclass
class History:
    """The course of a run. Steps count from 1: step n is the state after n updates."""

    step: int = 0
    log: list[Row] = field(default_factory=list)  # per step: step, loss, its named terms, learning_rate
    evaluations: list[Row] = field(default_factory=list)  # per evaluation: step and the hook's figures
    best_step: int | None = None  # the evaluation with the lowest "score"
    best_weights: dict[str, Tensor] = field(default_factory=dict, repr=False)


class Journal:
    """Owns `log.jsonl` and `checkpoint.safetensors` in a folder. Only one that `writes` changes them."""

    def __init__(self, folder: Path, identity: Mapping[str, Any], writes: bool) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._checkpoint = folder / "checkpoint.safetensors"
        self._identity = json.loads(json.dumps(identity, default=str))
        self._writes = writes
        self._log = (folder / "log.jsonl").open("a+b")
        if writes:
            try:
                fcntl.flock(self._log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.close()
                raise InputError(f"another process is training in {folder}") from None

    def close(self) -> None:
        self._log.close()

    def resume(self, model: nn.Module, optimizer: Optimizer) -> History:
        """Restore the checkpoint, if there is one, and drop what was logged after it."""
        if not self._checkpoint.exists():
            if self._log.seek(0, 2):
                raise InputError(
                    f"{self._log.name} belongs to a run with no checkpoint; choose another folder"
                )
            return History()
        _, tensors, saved = load_checkpoint(self._checkpoint, "training")
        if saved["step"] == 0 and not self._log.seek(0, 2):
            return History()  # It failed before doing anything, so corrected settings may take its place.
        changed = differences(saved["identity"], self._identity)
        if changed:
            raise InputError(
                f"{self._checkpoint.parent} holds a run with other settings ({'; '.join(changed)}); "
                "choose another folder"
            )
        load_weights(model, _under("model", tensors), self._checkpoint)
        state = optimizer.state_dict()
        for name, tensor in _under("optimizer", tensors).items():
            index, key = name.split(".")
            state["state"].setdefault(int(index), {})[key] = tensor
        optimizer.load_state_dict(state)
        for parameter, moments in optimizer.state.items():
            # Fused Adam walks raw memory, so the moments need their parameter's memory format back.
            for key in ("exp_avg", "exp_avg_sq"):
                moments[key] = parameter.detach().clone().copy_(moments[key])
        self._log.seek(0)
        lines = self._log.read(saved["log_bytes"])
        if len(lines) < saved["log_bytes"]:
            raise InputError(f"{self._log.name} is shorter than its checkpoint says; restore it to resume")
        if self._writes:
            self._log.truncate(len(lines))
        log = [row for row in map(json.loads, lines.splitlines()) if "evaluation" not in row]
        return History(saved["step"], log, saved["evaluations"], saved["best_step"], _under("best", tensors))

    def append(self, rows: Sequence[Mapping[str, Any]]) -> None:
        if self._writes:
            self._log.write("".join(json.dumps(row) + "\n" for row in rows).encode())
            self._log.flush()

    def save(self, model: nn.Module, optimizer: Optimizer, history: History) -> None:
        if not self._writes:
            return
        tensors = {f"model.{name}": tensor for name, tensor in model.state_dict().items()}
        tensors |= {f"best.{name}": tensor for name, tensor in history.best_weights.items()}
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer.{index}.{key}": tensor for key, tensor in state.items()}
        metadata = {
            "identity": self._identity,
            "step": history.step,
            "evaluations": history.evaluations,
            "best_step": history.best_step,
            "log_bytes": self._log.seek(0, 2),
        }
        save_checkpoint(self._checkpoint, "training", tensors, metadata)


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.partition(".")[2]: value for name, value in tensors.items() if name.startswith(prefix + ".")}
