"""Intrinsics and lens distortion, as recordings state them."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from pyvox.data.readers import text
from pyvox.data.resample import Size
from pyvox.errors import InputError

VGA = (480, 640)
OFF_CENTRE = 0.12  # As a share of the side. A principal point farther out is for images of another size.


class Distortion(Protocol):
    def __call__(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the lens puts the ray (x, y, 1), in the same units."""


@dataclass(frozen=True)
class Polynomial:
    """OpenCV's radial and tangential model, or its fisheye model."""

    radial: tuple[float, ...]
    p1: float = 0.0
    p2: float = 0.0
    fisheye: bool = False

    def __call__(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        radius = np.maximum(np.hypot(x, y), 1e-12)
        bent = np.arctan(radius) if self.fisheye else radius
        scale = bent / radius * np.polynomial.polynomial.polyval(bent**2, (1, *self.radial))
        return (
            x * scale + 2 * self.p1 * x * y + self.p2 * (radius**2 + 2 * x * x),
            y * scale + 2 * self.p2 * x * y + self.p1 * (radius**2 + 2 * y * y),
        )


@dataclass(frozen=True)
class Lens:
    """Intrinsics with pixel centres at integers."""

    values: tuple[float, ...]  # The 3×3 matrix, row by row.
    origin: str = field(compare=False)  # For messages.
    size: Size | None = None  # The image size that the matrix is for, if the recording says.
    distortion: Distortion | None = None

    @classmethod
    def of(cls, matrix: np.ndarray, origin: object, size: Size | None = None) -> "Lens":
        # Bounds wide enough for any lens, and narrow enough for float32.
        if not (
            np.abs(matrix).max() < 1e9 and min(*np.abs(matrix.diagonal()), abs(np.linalg.det(matrix))) > 1e-6
        ):
            raise InputError(f"{origin}: the intrinsics are not finite and invertible")
        if np.abs(matrix[2, :2]).max() > 0.5 * abs(matrix[2, 2]):
            raise InputError(f"{origin}: the intrinsics should end in the row 0 0 1; are they transposed?")
        if np.abs(matrix[:2, 2]).max() <= abs(matrix[2, 2]) and np.abs(matrix).max() < 10 * abs(matrix[2, 2]):
            raise InputError(f"{origin}: the intrinsics must be in pixels, not shares of the image's sides")
        if size is not None and min(size) < 1:
            raise InputError(f"{origin}: {size[0]}×{size[1]} is not an image size")
        return cls(tuple(matrix.ravel().tolist()), str(origin), size)

    @classmethod
    def pinhole(
        cls, fx: float, fy: float, cx: float, cy: float, origin: object, size: Size | None = None
    ) -> "Lens":
        return cls.of(np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1.0]]), origin, size)

    @classmethod
    def from_file(cls, path: Path) -> "Lens":
        """A 3×3 or 4×4 matrix as text, or Open3D's JSON."""
        if path.suffix.lower() != ".json":
            return cls.of(text.matrix(path, 3, 4)[:3, :3], path)
        record = text.json_object(path)
        columns = text.array(record.get("intrinsic_matrix"), f"{path}: intrinsic_matrix")
        if columns.size != 9:
            raise InputError(f"{path}: intrinsic_matrix must have 9 numbers")
        size = int(text.field(record, "height", path)), int(text.field(record, "width", path))
        return cls.of(columns.reshape(3, 3).T, path, size)

    @property
    def matrix(self) -> np.ndarray:
        return np.reshape(self.values, (3, 3))

    def off_centre(self, size: Size) -> float:
        """How far the principal point lies from the middle of an image, as a share of its side."""
        x, y, w = self.values[2::3]
        return max(abs((x / w + 0.5) / size[1] - 0.5), abs((y / w + 0.5) / size[0] - 0.5))

    def likeliest_size(self, sizes: list[Size]) -> Size:
        """The first size, unless the principal point shows that the matrix is for another."""
        return sizes[0] if self.off_centre(sizes[0]) <= OFF_CENTRE else min(sizes, key=self.off_centre)

    def at(self, size: Size) -> np.ndarray:
        """The matrix for the same field of view at another size."""
        assert self.size is not None
        y, x = size[0] / self.size[0], size[1] / self.size[1]
        return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]]) @ self.matrix

    def sized(self, size: Size) -> "Lens":
        return self if self.size else replace(self, size=size)

    def pixels(self, view: "Lens", grid: Size, source: Size) -> tuple[np.ndarray, np.ndarray]:
        """Where each pixel of a pinhole `view` of size `grid` lies in this lens's image of size `source`."""
        rows, columns = np.arange(grid[0])[:, None], np.arange(grid[1])
        x, y, w = (a * columns + b * rows + c for a, b, c in np.linalg.inv(view.at(grid)))
        x, y = self.distortion(x / w, y / w) if self.distortion else (x / w, y / w)
        x, y, w = (a * x + b * y + c for a, b, c in self.at(source))
        return x / w, y / w


def same_shape(first: Size, second: Size) -> bool:
    """Whether two sizes have one aspect ratio, allowing for rounding."""
    slack = 0.01 + 0.5 / min(*first, *second)
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) <= slack
