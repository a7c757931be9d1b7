"""The one training loop. It knows a module and a loss function, and nothing of scenes."""

import hashlib
import math
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from torch import Tensor, nn

from pyvox.errors import InputError
from pyvox.train import parallel
from pyvox.train.journal import History, Journal

LossFunction = Callable[[int, int], Tensor | Mapping[str, Tensor]]
Evaluation = Callable[[int], float | Mapping[str, float]]

_FLUSH_EVERY = 20  # Reading the loss waits for a GPU, so it is read in batches.


@dataclass(frozen=True)
class Optimization:
    """Adam's settings and the length of a run."""

    steps: int = 2000
    learning_rate: float = 1e-3
    schedule: Literal["constant", "cosine"] = "constant"
    warmup: int = 0  # steps over which the rate rises linearly
    weight_decay: float = 0.0  # decoupled, as in AdamW
    clip: float = 1.0  # largest gradient norm; 0 turns clipping off
    batch: int = 1  # calls of the loss function per step, over all ranks
    seed: int = 0

    def __post_init__(self) -> None:
        least = {"steps": 0, "learning_rate": 0, "warmup": 0, "weight_decay": 0, "clip": 0, "batch": 1}
        for name, bound in least.items():
            if not bound <= getattr(self, name) < math.inf:
                raise InputError(f"{name} must be finite and at least {bound}, got {getattr(self, name)}")
        if self.schedule not in ("constant", "cosine"):
            raise InputError(f'schedule must be "constant" or "cosine", got {self.schedule!r}')

    def rate(self, step: int) -> float:
        """The learning rate of the update numbered `step`, from 0."""
        if step < self.warmup:
            return self.learning_rate * (step + 1) / self.warmup
        if self.schedule == "constant":
            return self.learning_rate
        done = (step - self.warmup) / (self.steps - self.warmup)
        return self.learning_rate * (1 + math.cos(math.pi * done)) / 2


def derive_seed(*parts: int | str) -> int:
    """A seed that depends on `parts` alone, and is unrelated to that of any other parts."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=7).digest())


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator inside the block, say to build a model, and restore it afterwards."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield


def fit(
    model: nn.Module,
    loss: LossFunction,
    config: Optimization,
    *,
    folder: str | os.PathLike[str] | None = None,
    checkpoint_every: int = 100,
    identity: Mapping[str, Any] | None = None,
    on_start: Callable[[], None] | None = None,
    evaluate: Evaluation | None = None,
    evaluate_at: Collection[int] = (),
    data_parallel: bool = False,
    label: str | None = "training",
) -> History:
    """Train the parameters of `model` that require a gradient, and leave it in eval mode.

    Args:
        loss: called as loss(step, sample), both from 0, with sample < config.batch. Returns a scalar, or
            named scalars of which "loss" is minimised and the rest logged. Torch's global generator is seeded
            from (config.seed, step, sample) before each call. Draw from it and keep no state between calls:
            then neither resuming nor the number of ranks changes the run.
        folder: for log.jsonl and checkpoint.safetensors. A run found there is resumed. None writes nothing.
        identity: whatever else defines the run, as JSON. Another identity or config cannot resume it.
        on_start: called by the first rank once the folder is known to be this run's, to add files to it.
        evaluate: called as evaluate(step), in eval mode without gradients, after each step in `evaluate_at`
            and after the last. Returns a score or named figures. If there is a "score", the model ends with
            the weights of the lowest one.
        data_parallel: under torchrun, share each step's samples among the ranks, which all make this call.
            Leave it off where ranks train different models.
        label: of the progress bar, which only a terminal shows. None hides it.
    """
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    device = parameters[0].device
    optimizer = torch.optim.AdamW(
        parameters, config.learning_rate, weight_decay=config.weight_decay, fused=True
    )
    evaluation_steps = {*evaluate_at, config.steps} if evaluate else set()
    with ExitStack() as stack:
        rank, world = stack.enter_context(parallel.ranks(device, data_parallel))
        if config.batch < world:
            raise InputError(f"batch is {config.batch}, too small for {world} processes; raise it to {world}")
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        history, journal = History(), None
        if folder is not None:
            settings = {**asdict(config), "evaluate_at": sorted(evaluation_steps), **(identity or {})}
            journal = stack.enter_context(closing(Journal(Path(folder), settings, writes=rank == 0)))
            history = journal.resume(model, optimizer)
        if world > 1:
            parallel.copy_from_first_rank(model)
            torch.distributed.barrier()  # Every rank has read the journal before the first writes to it.
        if journal and history.step == 0:
            journal.save(model, optimizer, history)
        if on_start and rank == 0:
            on_start()
        show = stack.enter_context(_progress(label if rank == 0 else None, config.steps))
        unread: list[Tensor] = []
        model.train()
        for step in range(history.step, config.steps):
            names, figures = _gradients(loss, config, step, range(rank, config.batch, world), device)
            if world > 1:
                figures = parallel.sum_over_ranks(parameters, figures)
            if config.clip:
                nn.utils.clip_grad_norm_(parameters, config.clip, foreach=True)
            optimizer.param_groups[0]["lr"] = config.rate(step)
            optimizer.step()
            for parameter in parameters:
                parameter.grad = None
            unread.append(figures)
            history.step = done = step + 1
            saves = done == config.steps or done % checkpoint_every == 0
            if not (saves or done in evaluation_steps or done % _FLUSH_EVERY == 0):
                continue
            rows: list[Any] = _log_rows(names, unread, done, config)
            unread.clear()
            history.log += rows
            show(done, rows[-1]["loss"])
            if evaluate and done in evaluation_steps:
                rows.append({"step": done, "evaluation": _evaluate(model, evaluate, history, config.seed)})
            if journal:
                journal.append(rows)
                if saves:
                    journal.save(model, optimizer, history)
    if history.best_weights:
        model.load_state_dict(history.best_weights)
    model.eval()
    return history


def _gradients(
    loss: LossFunction, config: Optimization, step: int, samples: range, device: torch.device
) -> tuple[list[str], Tensor]:
    """Accumulate this rank's share of the mean gradient. Returns the terms' names and its share of each."""
    figures = []
    for sample in samples:
        seed = derive_seed(config.seed, step, sample)
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        terms = loss(step, sample)
        if isinstance(terms, Tensor):
            terms = {"loss": terms}
        (terms["loss"] if config.batch == 1 else terms["loss"] / config.batch).backward()
        with torch.no_grad():
            figures.append(torch.stack(list(terms.values())))
    return list(terms), figures[0] if config.batch == 1 else torch.stack(figures).sum(0) / config.batch


def _log_rows(
    names: list[str], figures: list[Tensor], done: int, config: Optimization
) -> list[dict[str, float]]:
    rows = []
    for step, values in enumerate(torch.stack(figures).tolist(), done - len(figures)):
        row = {"step": step + 1, **dict(zip(names, values, strict=True)), "learning_rate": config.rate(step)}
        if not math.isfinite(row["loss"]):
            raise InputError(
                f"the loss is {row['loss']} at step {step + 1}; check the data and learning_rate"
            )
        rows.append(row)
    return rows


def _evaluate(model: nn.Module, evaluate: Evaluation, history: History, seed: int) -> dict[str, float]:
    """Record one evaluation, and keep the weights if its score is the lowest so far."""
    model.eval()
    with torch.no_grad(), seeded(derive_seed(seed, "evaluation")):
        result = evaluate(history.step)
    model.train()
    named = result if isinstance(result, Mapping) else {"score": result}
    figures = {name: float(value) for name, value in named.items()}
    best = next((row["score"] for row in history.evaluations if row["step"] == history.best_step), math.inf)
    if figures.get("score", math.inf) < best:
        history.best_step = history.step
        history.best_weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    history.evaluations.append({"step": history.step, **figures})
    return figures


@contextmanager
def _progress(label: str | None, steps: int) -> Iterator[Callable[[int, float], None]]:
    console = Console(stderr=True)
    if label is None or not console.is_terminal:
        yield lambda step, loss: None
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, refresh_per_second=2) as bar:
        task = bar.add_task(label, total=steps)
        yield lambda step, loss: bar.update(task, completed=step, description=f"{label}, loss {loss:.4f}")
