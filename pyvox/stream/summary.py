"""A situation as a short vector, in three groups that a controller may or may not be given."""

import torch
from torch import Tensor
from torch.nn import functional as F

from pyvox.model.streaming import ACTIONS
from pyvox.ops.work import record_work
from pyvox.stream.situation import Situation

WIDTHS = {"frame": 17, "state": 18, "feedback": 18}  # in the vector's order
AMPLE = 1.25  # of what writing everything from now on would cost
FAR_AHEAD = 8  # steps; a stream with no budget counts as this far from its end


def summarize(situation: Situation, through: str = "feedback") -> Tensor:
    """[sum of WIDTHS] the groups up to and including `through`. Later groups are 0, and are not computed."""
    groups = [_frame, _state, _feedback][: list(WIDTHS).index(through) + 1]
    known = torch.cat([part.reshape(-1) for group in groups for part in group(situation)])
    return F.pad(known, (0, sum(WIDTHS.values()) - len(known)))


def _frame(situation: Situation) -> list[Tensor]:
    """The new frame, its camera in the box, and the budget."""
    frame, volume, ledger = situation.thumbnail, situation.evidence.volume, situation.ledger
    color, pose, (low, high) = frame.color[0], frame.cameras.cam_to_world[0], volume.bounds
    record_work("summary", color.numel())
    depth = torch.zeros_like(color[0]) if frame.depth is None else frame.depth[0].log1p()
    budget = [1.0, AMPLE, 1.0]
    if ledger is not None:
        writes, left = ledger.available / max(ledger.cost("all"), 1e-9), max(ledger.steps_left, 1)
        budget = [min(left / FAR_AHEAD, 1), min(writes / left, AMPLE), min(writes / FAR_AHEAD, 1)]
    return [
        color.mean((1, 2)),
        color.std(correction=0),
        color.diff(dim=2).abs().sum() / color.numel(),
        depth.mean(),
        depth.std(correction=0),
        (depth > 0).float().mean(),
        (2 * (volume.points_to_local(pose[:3, 3]) - low) / (high - low) - 1).clamp(-2, 2),
        volume.directions_to_local(pose[:3, 2]),
        color.new_tensor(budget),
    ]


def _state(situation: Situation) -> list[Tensor]:
    """The old state, its fast weights, and how it got there."""
    reading, history, lifted = situation.reading, situation.history, situation.evidence.features
    assert lifted is not None
    density, pose = reading.state.density, situation.frame.cameras.cam_to_world[0]
    record_work("summary", density.numel() + lifted.variance.numel())
    last = [action == history.last for action in ACTIONS]
    return [
        density.sigmoid().mean(),
        density.std().log1p(),
        reading.support.float().mean(),
        lifted.variance.mean().sqrt(),
        history.change.log1p(),
        *(offset.norm() for offset in reading.offsets.values()),
        (pose[:3, 3] - history.pose[:3, 3]).norm(),
        (pose[:3, 2] - history.pose[:3, 2]).norm(),
        density.new_tensor([*last, *(count / max(history.steps, 1) for count in history.counts)]),
        density.new_tensor(min(history.steps / FAR_AHEAD, 1)),
    ]


def _feedback(situation: Situation) -> list[Tensor]:
    """How the old state mispredicts the new frame, overall and by quadrant."""
    prediction, color, features, depth, _ = situation.feedback
    assert prediction.opacity is not None
    record_work("summary", color.numel() + features.numel() + depth.numel())
    depth = depth.clamp(-2, 2)
    return [
        color.mean((1, 2)),
        F.adaptive_avg_pool2d(torch.stack([color.abs().mean(0), depth.abs()]), 2),
        features.abs().mean(),
        depth.mean(),
        depth.abs().mean(),
        (depth.abs() > 0.1).float().mean(),
        prediction.opacity.mean(),
        (prediction.opacity > 0.5).float().mean(),
        prediction.depth.log1p().mean(),
    ]
