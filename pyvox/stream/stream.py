"""One scene's stream: predict each new frame, choose an action, commit its writes together, read again."""

import copy
import math
import os
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

import pyvox
from pyvox.cameras import Cameras
from pyvox.data.frames import Frames
from pyvox.errors import InputError
from pyvox.model.carrier import Evidence, Reading
from pyvox.model.checkpoint import load_checkpoint, save_checkpoint
from pyvox.model.scene_model import Saved, prefixed, under
from pyvox.model.state import Prediction, SceneState
from pyvox.model.streaming import ACTIONS, Offsets, StreamModel, committed
from pyvox.model.volume import Volume
from pyvox.ops.work import Work, count_work
from pyvox.stream import log
from pyvox.stream.ledger import Ledger, Prices, without, work_of
from pyvox.stream.policies import OFF, Policy, Schedule, check_action
from pyvox.stream.situation import History, Situation

KIND = "stream"


class Costs(NamedTuple):
    """The work of a policy's steps, which depends on shapes alone: rehearse once, and use it for any scene."""

    mandatory: Work  # of each step: the policy with its feedback, the new evidence and one reading
    actions: dict[str, Work]  # what each adds
    final: Work  # of the queries after the last step

    def ledger(self, budget: float, steps: int, prices: Prices | None = None) -> Ledger:
        return Ledger(budget, steps=steps, prices=prices, **self._asdict())


class Stream:
    """Each step costs the same time and memory, however many came before it.

    The `warmup` frames place the box, which then stays fixed; the offsets start at 0. No tensor is ever
    changed in place, so a fork shares them all. The model must not change while the stream is in use.
    """

    model: StreamModel
    evidence: Evidence
    reading: Reading
    history: History
    ledger: Ledger | None
    _checksum: str

    @torch.no_grad()
    def __init__(self, model: StreamModel, warmup: Frames, policy: Policy = OFF, *, name: str = "") -> None:
        if not len(warmup):
            raise InputError("a stream needs at least one warm-up frame")
        warmup = warmup.to(model.device)
        history = History(warmup.cameras.cam_to_world[-1].clone(), torch.zeros((), device=model.device))
        self._start(model, policy, name, model.carrier.observe(warmup), model.zero_offsets(), history)

    @property
    def state(self) -> SceneState:
        return self.reading.state

    @property
    def offsets(self) -> Offsets:
        return dict(self.reading.offsets)

    @torch.no_grad()
    def costs(self, frame: Frames, queries: int = 0) -> Costs:
        """Rehearse a step of each action on a frame of the size to come, and `queries` views of that size."""
        frame, steps = frame[0].to(self.model.device), {}
        for action in ACTIONS:
            rehearsal = self.fork()
            rehearsal.ledger = None
            with count_work() as steps[action]:
                rehearsal.step(frame, action)
        final = work_of(lambda: queries and self.view(Cameras.cat([frame.cameras] * queries)))
        return Costs(
            steps["off"], {action: without(steps[action], steps["off"]) for action in ACTIONS}, final
        )

    def limit(self, budget: float, steps: int, costs: Costs, prices: Prices | None = None) -> "Stream":
        """Hold the next `steps` steps and the final queries to `budget`, in work units or the prices' unit."""
        self.ledger = costs.ledger(budget, steps, prices)
        return self

    def situation(self, frame: Frames) -> Situation:
        """What the policy would be shown if `frame` came next. It changes nothing."""
        if len(frame) != 1:
            raise InputError(f"a step takes one frame, got {len(frame)}; use run() for several")
        if self.model.config.carrier.depth_input and not frame.has_depth:
            raise InputError("this carrier takes depth as input, but the frame has none")
        frame = frame.to(self.model.device)
        return Situation(self.model, frame, self.evidence, self.reading, self.history, self.ledger)

    @torch.no_grad()
    def step(self, frame: Frames, action: str | None = None) -> log.StepRecord:
        """Take one frame. `action` overrules the policy, which still runs and is charged.

        If the step fails, the stream is as it was before.
        """
        started, old = time.perf_counter(), self.reading
        ledger = None if self.ledger is None else self.ledger.fork()
        situation = replace(self.situation(frame), ledger=ledger)
        counting: AbstractContextManager[Work] = count_work() if ledger is None else ledger.step()
        with counting as work:
            choice = self.policy(situation)
            action = check_action(choice if action is None else action)
            if ledger is not None:
                ledger.reserve(action)
            evidence, reading = situation.upcoming
            increments = {} if action == "off" else self.model.propose(reading, situation.thumbnail, action)
            if increments:
                reading = self.model.carrier.reread(reading, committed(old.offsets, increments))
        change = (reading.state.density - old.state.density).abs().mean()
        if not math.isfinite(change):
            raise InputError(f"frame {frame.names[0]} makes the state non-finite; it was not taken")
        pose, before = situation.frame.cameras.cam_to_world[0].clone(), self._checksum
        self.evidence, self.reading, self.ledger = evidence, reading, ledger
        self.history, self._checksum = self.history.after(action, pose, change), log.checksum(reading.state)
        feedback = situation.formed_feedback()
        return log.StepRecord(
            scene=self.name,
            step=self.history.steps - 1,
            frame=frame.names[0],
            action=action,
            balance=None if ledger is None else ledger.balance,
            model_hash=self._model_hash,
            state_before=before,
            state_after=self._checksum,
            anchors=int(self.model.writes.packed(reading.support).sum()),
            proposed_norms=log.norms(increments),
            applied_norms=log.norms({site: reading.offsets[site] - old.offsets[site] for site in increments}),
            error_before={} if feedback is None else feedback.errors(),
            work=work.by_op,
            calls=work.calls,
            seconds=time.perf_counter() - started,
            peak_bytes=log.peak_bytes(self.model.device),
        )

    def run(self, frames: Frames) -> list[log.StepRecord]:
        return [self.step(frame) for frame in frames]

    @torch.no_grad()
    def view(self, cameras: Cameras) -> Prediction:
        """Read the state through the model's readout. It changes nothing."""
        return self.model.render(self.state, cameras.to(self.model.device))

    def fork(self, policy: Policy | None = None) -> "Stream":
        """An independent stream with the same past. Under a budget, a new `policy` must do the same work."""
        twin = copy.copy(self)
        twin.ledger = None if self.ledger is None else self.ledger.fork()
        twin.policy = policy or self.policy
        return twin

    @torch.no_grad()
    def with_offsets(self, offsets: Mapping[str, Tensor]) -> "Stream":
        """A fork with the named sites' offsets replaced, and its state read again from the same evidence."""
        twin = self.fork()
        twin._show(self.model.carrier.reread(self.reading, self.offsets | dict(offsets)))
        return twin

    def saved(self) -> Saved:
        """The model, the scene, and the budget's position. A policy is saved only if it is a `Schedule`."""
        (volume, lifted, cue, views), history = self.evidence, self.history
        assert lifted is not None
        tensors, metadata = self.model.saved()
        tensors |= prefixed("lifted", lifted._asdict()) | prefixed("offsets", self.offsets)
        tensors |= {"to_world": volume.to_world, "bounds": volume.bounds}
        tensors |= {"pose": history.pose, "change": history.change} | ({} if cue is None else {"cue": cue})
        metadata |= {"name": self.name, "views": views, "history": history[2:], "ledger": None}
        metadata["schedule"] = self.policy.actions if isinstance(self.policy, Schedule) else None
        if (ledger := self.ledger) is not None:
            work = {"mandatory": ledger.mandatory, "final": ledger.final, **ledger.actions}
            metadata["ledger"] = ledger.saved() | {"work": {name: vars(each) for name, each in work.items()}}
        return tensors, metadata

    @classmethod
    @torch.no_grad()
    def restore(
        cls,
        saved: Saved,
        device: torch.device | str = "cpu",
        policy: Policy | None = None,
        prices: Prices | None = None,
    ) -> "Stream":
        stream, model = cls.__new__(cls), StreamModel.restore(saved).to(device)
        tensors, metadata = {name: tensor.to(device) for name, tensor in saved[0].items()}, saved[1]
        try:
            if policy is None and metadata["schedule"] is None:
                raise InputError("this stream ran under a policy that is not in the file; pass it as policy=")
            volume = Volume(tensors["to_world"], tensors["bounds"], model.config.carrier.grid)
            lifted = pyvox.Lifted(**under("lifted", tensors))
            cue = tensors["cue"] if model.config.carrier.depth_input else None
            counts, last, switches = metadata["history"]
            stream._start(
                model,
                policy or Schedule(*metadata["schedule"]),
                metadata["name"],
                Evidence(volume, lifted, cue, metadata["views"]),
                {site: tensors[f"offsets.{site}"] for site in model.zero_offsets()},
                History(tensors["pose"], tensors["change"], tuple(counts), last, switches),
            )
            if account := metadata["ledger"]:
                work = {name: Work(**each) for name, each in account["work"].items()}
                costs = Costs(work["mandatory"], {action: work[action] for action in ACTIONS}, work["final"])
                stream.ledger = costs.ledger(math.inf, 0, prices)
                stream.ledger.resume(account)
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"the saved stream is damaged ({error!r})") from error
        return stream

    def save(self, path: str | os.PathLike[str]) -> None:
        save_checkpoint(path, KIND, *self.saved())

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        device: torch.device | str = "cpu",
        policy: Policy | None = None,
        prices: Prices | None = None,
    ) -> "Stream":
        """Resume. Pass the `policy` unless it was a `Schedule`, and the `prices` if the budget had any."""
        _, tensors, metadata = load_checkpoint(path, KIND)
        return cls.restore((tensors, metadata), device, policy, prices)

    def _start(
        self,
        model: StreamModel,
        policy: Policy,
        name: str,
        evidence: Evidence,
        offsets: Offsets,
        history: History,
    ) -> None:
        self.model, self.policy, self.name = model, policy, name
        self.evidence, self.history, self.ledger = evidence, history, None
        self._model_hash = log.model_hash(model)
        self._show(model.carrier.read(evidence, offsets))

    def _show(self, reading: Reading) -> None:
        self.reading, self._checksum = reading, log.checksum(reading.state)
