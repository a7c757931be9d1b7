"""Volume rendering of a dense grid."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

PARALLEL = 1e-12  # A smaller component of a unit direction counts as zero.
MAX_EXP_LOGIT = 60.0  # Keeps "exp" finite in float32.

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "softplus": F.softplus,
    "relu": F.relu,
    "exp": lambda logits: logits.clamp(max=MAX_EXP_LOGIT).exp(),
}


def clip_rays(
    bounds: Tensor, origins: Tensor, directions: Tensor, limits: Tensor | None, samples: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Origins and unit directions [B,R,3], and the first sample's distance and the step [B,R].

    A ray that misses, or is not finite, gets a step of 0.
    """
    largest = directions.detach().abs().amax(-1, keepdim=True)
    usable = (largest > 0) & largest.isfinite() & origins.isfinite().all(-1, keepdim=True)
    origins = torch.where(usable, origins, 0)
    directions = torch.where(usable, directions, 1) / torch.where(usable, largest, 1)
    directions = directions / directions.square().sum(-1, keepdim=True).sqrt()

    to_low, to_high = bounds[:, None, 0] - origins, bounds[:, None, 1] - origins
    parallel = directions.abs() < PARALLEL
    divisor = torch.where(parallel, 1, directions)
    first, second = to_low / divisor, to_high / divisor
    enter = torch.where(parallel, 0, torch.minimum(first, second)).amax(-1).clamp(min=0)
    leave = torch.where(parallel, torch.inf, torch.maximum(first, second)).amin(-1)
    offset: Tensor | float = 0.5
    if limits is not None:
        enter, leave, offset = enter.maximum(limits[..., 0]), leave.minimum(limits[..., 1]), limits[..., 2]
    beside = parallel & ((to_low > 0) | (to_high < 0))
    hit = usable[..., 0] & ~beside.any(-1) & (leave > enter) & leave.isfinite()
    step = torch.where(hit, leave - enter, 0) / samples
    return origins, directions, torch.where(hit, enter, 0) + offset * step, step


def render(
    density: Tensor,
    color: Tensor | None,
    bounds: Tensor,
    origins: Tensor,
    directions: Tensor,
    limits: Tensor | None = None,
    samples: int = 64,
    activation: str = "softplus",
    density_scale: float = 1.0,
    padding: str = "border",
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Colour [B,R,C], depth, opacity and band [B,R].

    Args:
        density: [B,Z,Y,X] logits.
        color: [B,C,Z,Y,X].
        bounds: [B,2,3].
        origins, directions: [B,R,3].
        limits: [B,R,5], each ray's near, far, sample offset in steps, band near and band far.
    """
    origins, directions, start, step = clip_rays(bounds, origins, directions, limits, samples)
    distance = start[..., None] + step[..., None] * torch.arange(samples, device=step.device)  # [B,R,S]

    low, high = bounds[:, None, 0], bounds[:, None, 1]
    scale = 2 / (high - low)
    points = ((origins - low) * scale - 1)[:, :, None] + (directions * scale)[:, :, None] * distance[
        ..., None
    ]
    grid = density[:, None] if color is None else torch.cat([density[:, None], color], 1)
    values = F.grid_sample(grid.to(points.dtype), points[:, None], padding_mode=padding, align_corners=False)
    logits, colors = values[:, 0, 0], values[:, 1:, 0]

    thickness = ACTIVATIONS[activation](logits) * (density_scale * step[..., None])
    # Shifting, not subtracting, keeps thin fog accurate in front of a huge density.
    transmittance = (-F.pad(thickness[..., :-1], (1, 0)).cumsum(-1)).exp()
    weights = transmittance * -torch.expm1(-thickness)

    band = None
    if limits is not None:
        band = (weights * ((distance >= limits[..., 3:4]) & (distance <= limits[..., 4:5]))).sum(-1)
    return (weights[:, None] * colors).sum(-1).mT, (weights * distance).sum(-1), weights.sum(-1), band
