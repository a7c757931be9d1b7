"""Harmonic hole filling in plain torch: conjugate gradients with a multigrid preconditioner."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from pyvox.cameras import Cameras

MOST_STEPS = 1000


def fill(depth: Tensor, intrinsics: Tensor) -> Tensor:
    """Fill ray depth [...,H,W] so that inverse planar depth is harmonic in the holes."""
    if depth.is_mps:  # That device has no float64.
        return fill(depth.cpu(), intrinsics.cpu()).to(depth.device)
    poses = torch.eye(4, dtype=torch.float64, device=depth.device).expand(*depth.shape[:-2], 4, 4)
    cosines = Cameras(intrinsics, poses, depth.shape[-2:]).axis_cosines()
    inverse = 1 / (depth * cosines)
    measured = (inverse > 0) & inverse.isfinite()
    inverse = _solve(inverse[..., None, :, :], measured[..., None, :, :], depth.dtype)[..., 0, :, :]
    guess = (1 / (inverse * cosines)).nan_to_num(0, 0, 0)
    return torch.where(measured, depth, guess.to(depth.dtype))


def fill_channels(values: Tensor, known: Tensor) -> Tensor:
    """Make each pixel of values [...,C,H,W] that is not known [...,H,W] the mean of its 4-neighbours."""
    if values.is_mps:
        return fill_channels(values.cpu(), known.cpu()).to(values.device)
    known = known[..., None, :, :] & values.isfinite().all(-3, keepdim=True)
    return torch.where(known, values, _solve(values.double(), known, values.dtype).to(values.dtype))


def _solve(values: Tensor, known: Tensor, precision: torch.dtype) -> Tensor:
    if not values.numel():
        return values
    image = (-2, -1)
    low = values.where(known, torch.inf).amin(image, keepdim=True).nan_to_num(posinf=0)
    high = values.where(known, -torch.inf).amax(image, keepdim=True).nan_to_num(neginf=0)
    spread = (high - low).where(high > low, 1)
    fixed = ((values - low) / spread).where(known, 0)
    # Positive values are solved relative to the least of them, since depth is their inverse.
    tolerance = (low / spread).clamp(1e-3, 1) * (1e-12 if precision == torch.float64 else 1e-6)

    holes = (~known).to(values.dtype)
    system = _System(holes * _around(1 - holes), holes * _shift(holes, 0, -1), holes * _shift(holes, -1, 0))
    solution, residual = fixed, holes * _around(fixed)
    direction, previous = torch.zeros_like(fixed), torch.ones_like(low)
    for _ in range(MOST_STEPS):
        guess = system.precondition(residual)
        active = guess.abs().amax(image, keepdim=True) > tolerance
        if not active.any():
            return low + spread * solution.clamp(0, 1)
        agreement = (guess * residual).sum(image, keepdim=True)
        direction = (guess + agreement / previous * direction).where(active, 0)
        applied = system.apply(direction)
        length = (agreement / (direction * applied).sum(image, keepdim=True)).where(active, 0)
        solution, residual, previous = solution + length * direction, residual - length * applied, agreement
    raise RuntimeError(f"fill did not converge in {MOST_STEPS} steps")


class _System:
    """A grid of unknowns, each tied to its eastern and southern neighbours, and by `leak` to known pixels."""

    def __init__(self, leak: Tensor, east: Tensor, south: Tensor) -> None:
        self.east, self.south, self.west, self.north = east, south, _shift(east, 0, 1), _shift(south, 1, 0)
        self.diagonal = leak + east + south + self.west + self.north
        self.inverse = (1 / self.diagonal).where(self.diagonal > 0, 0)
        rows, columns = (torch.arange(count, device=leak.device) % 2 for count in leak.shape[-2:])
        red = rows[:, None] == columns
        self.red, self.black = self.inverse * red, self.inverse * ~red
        self.coarser = None
        if max(leak.shape[-2:]) > 1:
            # 2x2 blocks merge. Blocks are too stiff for smooth errors, so their ties are weakened.
            self.coarser = _System(
                0.7 * _pool(leak), _pool(east * columns) / 2, _pool(south * rows[:, None]) / 2
            )

    def apply(self, field: Tensor) -> Tensor:
        padded = pad(field, (1, 1, 1, 1))
        across = torch.addcmul(self.east * padded[..., 1:-1, 2:], self.west, padded[..., 1:-1, :-2])
        down = torch.addcmul(self.south * padded[..., 2:, 1:-1], self.north, padded[..., :-2, 1:-1])
        return self.diagonal * field - across - down

    def precondition(self, residual: Tensor) -> Tensor:
        """One symmetric V-cycle of red-black sweeps."""
        guess = self.red * residual
        if self.coarser is None:
            return guess
        guess = guess + self.black * (residual - self.apply(guess))
        coarse = self.coarser.precondition(_pool(residual - self.apply(guess)))
        height, width = residual.shape[-2:]
        coarse = coarse.repeat_interleave(2, -2).repeat_interleave(2, -1)[..., :height, :width]
        guess = guess + coarse * (self.diagonal > 0)
        for colour in (self.black, self.red):
            guess = guess + colour * (residual - self.apply(guess))
        return guess


def _shift(image: Tensor, down: int, right: int) -> Tensor:
    height, width = image.shape[-2:]
    return pad(image, (1, 1, 1, 1))[..., 1 - down : 1 - down + height, 1 - right : 1 - right + width]


def _around(image: Tensor) -> Tensor:
    return _shift(image, 0, 1) + _shift(image, 0, -1) + _shift(image, 1, 0) + _shift(image, -1, 0)


def _pool(image: Tensor) -> Tensor:
    """Sums of 2x2 blocks."""
    return avg_pool2d(image.flatten(0, -3), 2, ceil_mode=True, divisor_override=1).unflatten(
        0, image.shape[:-2]
    )
