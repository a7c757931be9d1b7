"""`lift`: multi-view feature statistics at 3D points."""

from typing import Any, NamedTuple

from torch import Tensor

from pyvox.cameras import Cameras
from pyvox.ops import backends, checks, library
from pyvox.ops.calls import Views, is_channel_last
from pyvox.ops.library import empty
from pyvox.ops.work import record_work
from pyvox.reference import lift as reference


class Lifted(NamedTuple):
    """Statistics over the views that see each point; zeros where none does."""

    mean: Tensor  # [N,C]
    variance: Tensor  # [N,C] divided by the count
    count: Tensor  # type: ignore[assignment]  # [N] whole numbers, as floats
    direction: Tensor  # [N,3] mean unit vector from camera to point


def lift(
    features: Tensor,
    cameras: Cameras,
    points: Tensor,
    *,
    mask: Tensor | None = None,
    prior: Lifted | None = None,
) -> Lifted:
    """Sample each view's features where the points project, and reduce over the views.

    Args:
        features: [V,C,H,W], or [B,V,C,H,W] for a batch of scenes.
        cameras: V cameras of size (H, W).
        points: [N,3].
        mask: [V,H,W] bool. A pixel that is False, like one that is not finite, is excluded.
        prior: an earlier result at the same points, which these views extend.
    """
    batch = checks.check_leading("features", features, "VCHW")
    cameras = checks.checked_cameras(cameras, batch, features, "lift")
    shape = features.shape
    checks.check_images("features", shape, shape[-4], cameras)
    if shape[-3] == 0:
        raise ValueError(f"features must have at least one channel, got {list(shape)}")
    points = checks.checked_points(points, batch, features, "lift")
    if mask is not None:
        checks.check_tensor("mask", mask)
        checks.check_device("mask", mask, features)
        checks.check_no_gradient("mask", mask, "lift")
        mask = checks.per_scene("mask", mask.bool(), batch, (shape[-4], *cameras.size))
    earlier = [None] * 4 if prior is None else _checked_prior(prior, features, points)

    chosen = backends.choose("features", features)
    if chosen != "reference":
        return Lifted._make(
            _lift(features, points, cameras.intrinsics, cameras.cam_to_world, mask, *earlier, chosen)
        )
    _count(shape, points)
    if batch:
        new = reference.lift(features, cameras, points, mask)
    else:
        new = reference.lift(
            features[None], cameras.expand(1), points[None], None if mask is None else mask[None]
        )
        new = new[0][0], new[1][0], new[2][0], new[3][0]
    return Lifted(*(new if prior is None else reference.merge(Lifted._make(earlier), new)))


def _checked_prior(prior: Lifted, features: Tensor, points: Tensor) -> list[Any]:
    if not isinstance(prior, tuple) or len(prior) != 4:
        raise TypeError(f"prior must be a result of lift, got {type(prior).__name__}")
    for name, value, shape in zip(Lifted._fields, prior, _shapes(features, points), strict=True):
        checks.check_float(f"prior.{name}", value, features)
        checks.check_shape(f"prior.{name}", value, shape)
    checks.check_no_gradient("prior.count", prior[2], "lift")
    return [checks.widened(value) for value in prior]


def _shapes(features: Tensor, points: Tensor) -> tuple[tuple[int, ...], ...]:
    shape = tuple(points.shape)
    each = shape[:-1]
    per_channel = (*each, features.shape[-3])
    return per_channel, per_channel, each, shape


def _count(shape: tuple[int, ...], points: Tensor) -> None:
    record_work("lift", points.numel() // 3 * shape[-4] * shape[-3])


def _dense(features: Tensor) -> Tensor:
    """Kernels read contiguous and channel-last features in place."""
    return features if features.is_contiguous() or is_channel_last(features) else features.contiguous()


def _allocate(features: Tensor, points: Tensor, *_: Any) -> tuple[Tensor, ...]:
    per_channel, _, each, triples = _shapes(features, points)
    return empty(points, per_channel), empty(points, per_channel), empty(points, each), empty(points, triples)


def _forward(
    features: Tensor,
    points: Tensor,
    intrinsics: Tensor,
    cam_to_world: Tensor,
    mask: Tensor | None,
    *rest: Any,
) -> tuple[Tensor, ...]:
    *prior, chosen = rest
    shape = features.shape
    views, out = Views.of(points, intrinsics, cam_to_world, shape[-2], shape[-1]), _allocate(features, points)
    _count(shape, points)
    earlier = None if prior[0] is None else library.dense(*prior)
    mask = None if mask is None else mask.contiguous()
    backends.launchers(chosen, "lift").forward(_dense(features), views, mask, earlier, out)
    return out


def _allocate_gradient(features: Tensor, points: Tensor, *_: Any) -> Tensor:
    if features.is_contiguous() or not is_channel_last(features):
        return empty(points, features.shape)
    return empty(points, features.movedim(-3, -1).shape).movedim(-1, -3)


def _backward(
    features: Tensor, points: Tensor, intrinsics: Tensor, cam_to_world: Tensor, *rest: Any
) -> Tensor:
    *tensors, chosen = rest
    shape = features.shape
    features, views = _dense(features), Views.of(points, intrinsics, cam_to_world, shape[-2], shape[-1])
    gradient = _allocate_gradient(features, points)
    backends.launchers(chosen, "lift").backward(features, views, *library.dense(*tensors), gradient)
    return gradient


_INPUTS = "Tensor features, Tensor points, Tensor intrinsics, Tensor cam_to_world, Tensor? mask"
_lift = library.Op(
    f"lift({_INPUTS}, Tensor? mean, Tensor? variance, Tensor? count, Tensor? direction, str backend)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _allocate,
)
_lift_backward = library.Op(
    f"lift_backward({_INPUTS}, Tensor mean, Tensor count, Tensor? d_mean, Tensor? d_variance, str backend)"
    " -> Tensor",
    _backward,
    _allocate_gradient,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    mean, _, count, direction = output
    *viewed, prior_mean, _, prior_count, prior_direction, ctx.backend = inputs
    ctx.save_for_backward(*viewed, mean, count, prior_mean, prior_count)
    if prior_direction is not None and prior_direction.requires_grad:
        ctx.mark_non_differentiable(count)
    else:
        ctx.mark_non_differentiable(count, direction)


def _gradients(
    ctx: Any,
    d_mean: Tensor | None,
    d_variance: Tensor | None,
    _: Tensor | None,
    d_direction: Tensor | None,
) -> tuple[Tensor | None, ...]:
    *inputs, mean, count, prior_mean, prior_count = ctx.saved_tensors
    gradients: list[Tensor | None] = [None] * 10
    if ctx.needs_input_grad[0]:
        gradients[0] = _lift_backward(*inputs, mean, count, d_mean, d_variance, ctx.backend)
    if prior_count is not None and any(ctx.needs_input_grad[5:]):
        share = (prior_count / count.clamp(min=1))[..., None]
        if d_variance is not None:
            moved = 2 * d_variance * (prior_mean - mean)
            d_mean = moved if d_mean is None else d_mean + moved
        for index, upstream in ((5, d_mean), (6, d_variance), (8, d_direction)):
            if upstream is not None and ctx.needs_input_grad[index]:
                gradients[index] = share * upstream
    return tuple(gradients)


_lift.differentiate(_save, _gradients)
