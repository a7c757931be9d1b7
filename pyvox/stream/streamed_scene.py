"""A carrier's stream as the model behind `pyvox.Scene`."""

import copy
import os
from dataclasses import replace
from pathlib import Path

import torch

from pyvox.cameras import Cameras
from pyvox.config import from_dict, to_dict
from pyvox.data.frames import Frames
from pyvox.errors import InputError
from pyvox.model.carrier import Carrier
from pyvox.model.checkpoint import load_checkpoint, load_weights
from pyvox.model.scene_model import Saved, View, prefixed, under
from pyvox.model.streaming import ACTIONS, StreamModel
from pyvox.stream.controller import Controller, ControllerConfig, SwitchLimited
from pyvox.stream.log import model_hash
from pyvox.stream.policies import OFF, Policy, Schedule, color_greedy
from pyvox.stream.prices import PriceTable
from pyvox.stream.stream import Stream

WARMUP = 4  # Frames that place the box, unless the carrier's `bounds_frames` says otherwise.
NAMED_POLICIES: dict[str, Policy] = {action: Schedule(action) for action in ACTIONS} | {
    "greedy": color_greedy
}

File = str | os.PathLike


class StreamedScene:
    """`budget` is granted with each frame after the warm-up, and what a frame leaves passes to the next."""

    def __init__(
        self,
        model: StreamModel,
        policy: Policy,
        budget: float | None = None,
        prices: PriceTable | None = None,
    ) -> None:
        if budget is None and prices is not None:
            raise InputError(
                "prices only give a budget its unit; give a budget in milliseconds per frame too"
            )
        if budget is not None and not 0 < budget < float("inf"):
            raise InputError(f"the budget per frame must be finite and above 0, got {budget}")
        self.model, self.policy, self.budget, self.prices = model, policy, budget, prices
        self.stream: Stream | None = None
        self._warmup: Frames | None = None  # kept only while it is short
        self._size: tuple[int, int] | None = None

    @classmethod
    @torch.inference_mode(False)
    def of(
        cls,
        model: Carrier | StreamModel | File,
        controller: Policy | File | None,
        budget: float | None,
        prices: PriceTable | File | None,
    ) -> "StreamedScene":
        """From `pyvox.Scene`'s arguments. A model in memory is copied, so training it on changes no scene."""
        if isinstance(model, str | os.PathLike):
            kind, _, metadata = load_checkpoint(model)
            if controller is None and "controller" in metadata:
                controller = Path(model)
            model = Carrier.load(model) if kind == "carrier" else StreamModel.load(model)
        default = OFF if isinstance(model, Carrier) else NAMED_POLICIES["all"]
        model = StreamModel.around(model) if isinstance(model, Carrier) else copy.deepcopy(model).eval()
        policy = default if controller is None else _policy(controller, model)
        return cls(model, policy, budget, PriceTable.load(prices) if isinstance(prices, File) else prices)

    @torch.inference_mode(False)  # Gradient writes need autograd.
    def add(self, frames: Frames) -> None:
        """All of `frames` are taken or, on an error, none."""
        size, stream, warmup = self._size or frames.size, self.stream and self.stream.fork(), self._warmup
        frames = frames if frames.size == size else frames.resized(size)
        needed = self.model.config.carrier.bounds_frames or WARMUP
        if stream is None or warmup is not None:
            frames = frames if warmup is None else Frames.cat([warmup, frames])
            stream = Stream(self.model.to(frames.device), frames[:needed], self.policy)
            if self.budget is not None:
                stream.limit(0, 0, stream.costs(frames), self.prices)
                assert stream.ledger is not None
                stream.ledger.fork().extend(self.budget, 1)  # Refuses too small a budget at the first frame.
            # A copy, since the caller may reuse the frames' memory.
            warmup, frames = (Frames.cat([frames]) if len(frames) < needed else None), frames[needed:]
        for frame in frames:
            if stream.ledger is not None and self.budget is not None:
                stream.ledger.extend(self.budget, 1)
            stream.step(frame)
        self.stream, self._warmup, self._size = stream, warmup, size

    def view(self, camera: Cameras) -> View:
        assert self.stream is not None
        depth, color, *_ = self.stream.view(camera)
        assert color is not None
        state, (_, _, cue, views) = self.stream.state, self.stream.evidence
        if cue is None:
            return View(depth, color, torch.zeros_like(depth, dtype=torch.bool))
        # Measured: most of the ray's weight lies in voxels that some frame's depth fell in or beside.
        touched = (cue[:, 0] * cue[:, 2] * views > 0.5).view_as(state.density).expand_as(state.color)
        share = replace(state, color=touched.float()).render(camera).color
        assert share is not None
        return View(depth, color, share[:, 0] > 0.5)

    def saved(self) -> Saved:
        tensors, metadata = self.model.saved() if self.stream is None else self.stream.saved()
        weights, policy = _saved_policy(self.policy)
        if (frames := self._warmup) is not None:
            parts = {"color": frames.color, "depth": frames.depth, "poses": frames.cameras.cam_to_world}
            parts["intrinsics"] = frames.cameras.intrinsics
            tensors |= prefixed("warmup", {name: part for name, part in parts.items() if part is not None})
        prices = None if self.prices is None else self.prices.to_json()
        own = {"policy": policy, "budget": self.budget, "prices": prices, "size": self._size}
        return tensors | prefixed("controller", weights), metadata | own

    @classmethod
    @torch.inference_mode(False)
    def restore(cls, saved: Saved, device: torch.device) -> "StreamedScene":
        tensors, metadata = saved
        policy = _restored_policy((under("controller", tensors), metadata["policy"]))
        prices = None if metadata["prices"] is None else PriceTable.from_json(metadata["prices"])
        if metadata["size"] is None:
            return cls(StreamModel.restore(saved), policy, metadata["budget"], prices)
        stream = Stream.restore(saved, device, policy, prices)
        scene = cls(stream.model, policy, metadata["budget"], prices)
        scene.stream, scene._size = stream, tuple(metadata["size"])
        if parts := under("warmup", tensors):
            cameras = Cameras(parts["intrinsics"], parts["poses"], metadata["size"])
            scene._warmup = Frames(parts["color"], parts.get("depth"), cameras, "ray").to(device)
        return scene


def _policy(controller: Policy | File, model: StreamModel) -> Policy:
    if not isinstance(controller, File):
        if not callable(controller):
            raise TypeError(
                f"controller must be a policy, its name or its file, got {type(controller).__name__}"
            )
        return controller
    if isinstance(controller, str) and controller in NAMED_POLICIES:
        return NAMED_POLICIES[controller]
    if not Path(controller).is_file():
        raise InputError(f"the controller {controller} is not a file, nor one of {', '.join(NAMED_POLICIES)}")
    policy = Controller.load(controller)
    if model_hash(StreamModel.load(controller)) != model_hash(model):
        raise InputError(f"{controller} was trained on another model; give that file as the model too")
    return policy


def _saved_policy(policy: Policy) -> Saved:
    if isinstance(policy, SwitchLimited):
        weights, described = _saved_policy(policy.controller)
        return weights, described | {"switches": policy.switches}
    if isinstance(policy, Controller):
        return policy.state_dict(), {"controller": to_dict(policy.config)}
    if isinstance(policy, Schedule):
        return {}, {"schedule": policy.actions}
    if policy is color_greedy:
        return {}, {"name": "greedy"}
    raise InputError("a scene's file cannot hold a policy that is your own code; use scene.model.stream.save")


def _restored_policy(saved: Saved) -> Policy:
    weights, described = saved
    if "controller" not in described:
        return (
            Schedule(*described["schedule"]) if "schedule" in described else NAMED_POLICIES[described["name"]]
        )
    with torch.random.fork_rng([]):
        controller = Controller(from_dict(described["controller"], ControllerConfig())).eval()
    load_weights(controller, weights, "the saved scene")
    return SwitchLimited(controller, described["switches"]) if "switches" in described else controller
