"""Colour, depth and error images as pixels on shared colour scales."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
import torch
from matplotlib.colors import to_hex
from PIL import Image

MISSING_COLOR = (200, 203, 208)


@dataclass(frozen=True)
class Scale:
    """A colour bar. Limits that are None are fitted to the pictures that share it."""

    label: str
    colormap: str
    low: float | None = None
    high: float | None = None

    @property
    def stops(self) -> list[str]:
        return [to_hex(color) for color in matplotlib.colormaps[self.colormap](np.linspace(0, 1, 17))]


@dataclass(frozen=True, eq=False)
class Picture:
    """One image, from a tensor or an array. Values that are not finite are drawn grey."""

    values: np.ndarray
    scale: Scale | None
    note: str = ""

    @classmethod
    def color(cls, image: Any, note: str = "") -> "Picture":
        """Colour in 0..1, or as bytes: [3,H,W] or [H,W,3]. `note` is printed under the picture."""
        values = _array(image, 3)
        if values.shape[0] == 3:
            values = values.transpose(1, 2, 0)
        return cls(values / 255 if values.dtype == np.uint8 else values, None, note)

    @classmethod
    def depth(cls, image: Any, note: str = "", limits: tuple[float, float] | None = None) -> "Picture":
        """Depth [H,W] in metres; 0 is "none"."""
        values = _array(image, 2)
        return cls.map(np.where(values > 0, values, np.nan), "Depth (m)", note, limits, "turbo")

    @classmethod
    def error(
        cls, image: Any, note: str = "", high: float | None = None, label: str = "Relative error"
    ) -> "Picture":
        """A non-negative error [H,W]; pass NaN where there is no truth."""
        return cls(_array(image, 2), Scale(label, "magma", 0.0, high), note)

    @classmethod
    def map(
        cls,
        image: Any,
        label: str,
        note: str = "",
        limits: tuple[float, float] | None = None,
        colormap: str = "viridis",
    ) -> "Picture":
        """Any other quantity [H,W], such as opacity or a mask."""
        return cls(_array(image, 2), Scale(label, colormap, *(limits or (None, None))), note)

    def draw(self, scales: dict[Scale, Scale]) -> Image.Image:
        """The pixels, given the result of `fit_scales`."""
        finite = np.isfinite(self.values)
        values = np.where(finite, self.values, 0.0)
        if self.scale is not None:
            scale = scales[self.scale]
            position = matplotlib.colors.Normalize(scale.low, scale.high)(values)
            values = matplotlib.colormaps[scale.colormap](position)[..., :3]
            finite = finite[..., None]
        pixels = np.where(finite, (values.clip(0, 1) * 255).round(), MISSING_COLOR)
        return Image.fromarray(pixels.astype(np.uint8))


def fit_scales(pictures: Iterable[Picture]) -> dict[Scale, Scale]:
    """Fill in each scale's open limits from the 1% and 99% quantiles of all the pictures on it."""
    samples: dict[Scale, list[np.ndarray]] = {}
    for picture in pictures:
        if picture.scale is not None:
            samples.setdefault(picture.scale, []).append(picture.values[np.isfinite(picture.values)])
    fitted = {}
    for scale, parts in samples.items():
        values = np.concatenate(parts).astype(np.float32)
        low, high = np.quantile(values, [0.01, 0.99]).tolist() if len(values) else (0.0, 1.0)
        if high <= low and len(values):
            low, high = float(values.min()), float(values.max())
        low = low if scale.low is None else scale.low
        high = high if scale.high is None else scale.high
        fitted[scale] = Scale(scale.label, scale.colormap, low, high if high > low else low + 1)
    return fitted


def _array(image: Any, dimensions: int) -> np.ndarray:
    values = image.detach().cpu().numpy() if isinstance(image, torch.Tensor) else np.asarray(image)
    if values.ndim != dimensions or (dimensions == 3 and 3 not in (values.shape[0], values.shape[2])):
        expected = "[H,W]" if dimensions == 2 else "[3,H,W] or [H,W,3]"
        raise ValueError(f"a picture must be {expected}, not {list(values.shape)}")
    return values
