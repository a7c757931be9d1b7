"""`depth_cue`: what measured depth says about 3D points."""

import math
from typing import Any

import torch
from torch import Tensor

from pyvox.cameras import Cameras
from pyvox.ops import backends, checks, library
from pyvox.ops.calls import Views
from pyvox.ops.work import record_work
from pyvox.reference import projection as reference


def depth_cue(
    depth: Tensor,
    cameras: Cameras,
    points: Tensor,
    sigma: float | Tensor,
    *,
    prior: Tensor | None = None,
    prior_views: int | None = None,
) -> Tensor:
    """[N,3]: how likely each point is on the surface, how likely in free space, and the share of valid views.

    With g = (measured depth - the point's distance) / sigma, the first two are the means of exp(-g²/2) and
    sigmoid(g) over the views that measured the point's nearest pixel.

    Args:
        depth: [V,H,W] distance along the ray, or [B,V,H,W] for a batch of scenes; 0 is "none".
        cameras: V cameras of size (H, W).
        points: [N,3].
        sigma: metres; a number, or a tensor [] or [B], which may require a gradient.
        prior: an earlier result at the same points, which these views extend.
        prior_views: how many views made `prior`. A result remembers this as `.views`, unless it was
            copied or made under torch.compile.
    """
    batch = checks.check_leading("depth", depth, "VHW")
    checks.check_no_gradient("depth", depth, "depth_cue")
    cameras = checks.checked_cameras(cameras, batch, depth, "depth_cue")
    views = depth.shape[-3]
    checks.check_images("depth", depth.shape, views, cameras)
    points = checks.checked_points(points, batch, depth, "depth_cue")
    depth, sigma = checks.widened(depth), _checked_sigma(sigma, batch, points)

    chosen = backends.choose("depth", depth)
    if chosen != "reference":
        with_slope = sigma.requires_grad and torch.is_grad_enabled()
        cue, _ = _depth_cue(
            depth, points, cameras.intrinsics, cameras.cam_to_world, sigma, with_slope, chosen
        )
    else:
        _admit(depth, points, sigma)
        if batch:
            cue = reference.depth_cue(depth, cameras, points, sigma)
        else:
            cue = reference.depth_cue(depth[None], cameras.expand(1), points[None], sigma[None])[0]

    if prior is not None:
        checks.check_float("prior", prior, cue)
        checks.check_shape("prior", prior, cue.shape)
        prior_views = getattr(prior, "views", None) if prior_views is None else prior_views
        if prior_views is None:
            raise ValueError("prior was copied or compiled, and has lost its view count; pass prior_views")
        if prior_views < 0:
            raise ValueError(f"prior_views must be at least 0, got {prior_views}")
        cue, views = _merged(prior, prior_views, cue, views), prior_views + views
    if not torch.compiler.is_compiling():
        cue.views = views  # type: ignore[attr-defined]
    return cue


def _merged(first: Tensor, first_views: int, second: Tensor, second_views: int) -> Tensor:
    """Column by column, because torch is slow along an axis of two."""
    (*old, old_share), (*new, new_share) = first.unbind(-1), second.unbind(-1)
    added = (new_share.detach() * second_views).round()
    count = (old_share.detach() * first_views).round() + added
    weight = added / count.clamp(min=1)
    means = (torch.lerp(a.to(b.dtype), b, weight) for a, b in zip(old, new, strict=True))
    return torch.stack([*means, count / max(first_views + second_views, 1)], -1)


def _checked_sigma(sigma: float | Tensor, batch: tuple[int, ...], points: Tensor) -> Tensor:
    if not isinstance(sigma, Tensor):
        return points.new_full(batch, sigma)
    checks.check_float("sigma", sigma, points)
    return checks.widened(checks.per_scene("sigma", sigma[0] if sigma.shape == (1,) else sigma, batch, ()))


def _admit(depth: Tensor, points: Tensor, sigma: Tensor) -> None:
    """Count the work, and check sigma where that stalls neither a GPU nor a compiler."""
    if sigma.is_cpu and not torch.compiler.is_compiling():
        values: Any = sigma.tolist()
        for value in values if sigma.ndim else (values,):
            if not 0 < value < math.inf:
                raise ValueError(f"sigma must be finite and above 0, got {values}")
    record_work("depth_cue", points.numel() // 3 * depth.shape[-3])


def _allocate(depth: Tensor, points: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    """The cue, and its derivative by sigma, which spares backward a second pass over the views."""
    shape, with_slope = points.shape, rest[-2]
    return library.empty(points, shape), library.empty(points, shape if with_slope else (0,))


def _forward(*args: Any) -> tuple[Tensor, Tensor]:
    depth, points, intrinsics, cam_to_world, sigma, with_slope, chosen = args
    _admit(depth, points, sigma)
    cue, slope = _allocate(*args)
    shape = depth.shape
    views = Views.of(points, intrinsics, cam_to_world, shape[-2], shape[-1])
    launcher = backends.launchers(chosen, "depth_cue")
    launcher.forward(depth.contiguous(), views, sigma.contiguous(), cue, slope if with_slope else None)
    return cue, slope


def _allocate_gradient(slope: Tensor, *_: Any) -> Tensor:
    return library.empty(slope, (slope.shape[0],) if slope.ndim == 3 else ())


def _backward(slope: Tensor, d_cue: Tensor, chosen: str) -> Tensor:
    d_sigma = _allocate_gradient(slope)
    backends.launchers(chosen, "depth_cue").backward(slope.contiguous(), d_cue.contiguous(), d_sigma)
    return d_sigma


_depth_cue_backward = library.Op(
    "depth_cue_backward(Tensor slope, Tensor d_cue, str backend) -> Tensor", _backward, _allocate_gradient
)
_depth_cue = library.Op(
    "depth_cue(Tensor depth, Tensor points, Tensor intrinsics, Tensor cam_to_world, Tensor sigma, "
    "bool with_slope, str backend) -> (Tensor, Tensor)",
    _forward,
    _allocate,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *viewed, sigma, with_slope, ctx.backend = inputs
    ctx.save_for_backward(output[1], sigma, *(() if with_slope else viewed))
    ctx.mark_non_differentiable(output[1])


def _gradients(ctx: Any, d_cue: Tensor | None, _: Tensor | None) -> tuple[Tensor | None, ...]:
    slope, sigma, *viewed = ctx.saved_tensors
    if viewed:  # Under vmap or a tracer, no gradient was foreseen.
        slope = _depth_cue(*viewed, sigma, True, ctx.backend)[1]
    d_sigma = None if d_cue is None else _depth_cue_backward(slope, d_cue, ctx.backend)
    return None, None, None, None, d_sigma, None, None


_depth_cue.differentiate(_save, _gradients)
