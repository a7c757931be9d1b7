"""Decoding single image files."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

from pyvox.data.readers.limits import MAX_PIXELS, check_pixels
from pyvox.data.resample import Size
from pyvox.errors import InputError

# Importing the two usual plugins spares Pillow from loading all of them to find one.
_FORMATS = (
    PngImagePlugin.PngImageFile.format,
    JpegImagePlugin.JpegImageFile.format,
    "PPM",
    "BMP",
    "TIFF",
    "WEBP",
)
_ENDINGS = {".png": b"IEND\xaeB`\x82", ".jpg": b"\xff\xd9", ".jpeg": b"\xff\xd9"}


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    """Turn a decoder's complaint into a message that names the file."""
    try:
        yield
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise InputError(f"{path} has more pixels than the limit, {MAX_PIXELS:,}") from None
    except UnidentifiedImageError:
        raise InputError(f"{path} is empty, truncated or not an image") from None
    except (OSError, ValueError, SyntaxError, EOFError, KeyError) as error:
        if isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError):
            raise InputError(f"{path} cannot be read: {error.strerror}") from None
        raise InputError(f"{path} is truncated or damaged: {error}") from None


@contextmanager
def _open(path: Path, whole: bool = True) -> Iterator[Any]:
    """A Pillow image or an array whose pixels have not been read yet."""
    with _decoding(path):
        if path.suffix.lower() == ".npy":
            yield _checked(np.load(path, mmap_mode="r", allow_pickle=False), path)
        elif path.suffix.lower() == ".hdf5":
            import h5py

            with h5py.File(path, "r") as file:
                yield _checked(file["dataset"], path)
        else:
            with Image.open(path, formats=_FORMATS) as image:
                check_pixels(path, image.height, image.width)
                yield _in_one_block(path) if whole and image.format == "PNG" else image


def _in_one_block(path: Path) -> Image.Image:
    """A PNG with its data chunks joined, so that Pillow decodes it in one call.

    Most writers cut the data every 8 KiB, and threads would queue for the GIL at each cut.
    """
    content = memoryview(path.read_bytes())
    position, before, blocks = 8, 0, []
    while position + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, position)
        if kind == b"IDAT":
            before = before or position
            blocks.append(content[position + 8 : position + 8 + length])
        elif blocks:
            break
        position += length + 12
    header = struct.pack(">I4s", sum(map(len, blocks)), b"IDAT")
    image = PngImagePlugin.PngImageFile(io.BytesIO(b"".join([content[:before], header, *blocks, bytes(4)])))
    image.decodermaxblock = len(content)
    return image


def _checked(array: Any, path: Path) -> Any:
    if array.dtype.kind not in "buif" or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,)):
        raise InputError(f"{path} is not an image: it holds {array.dtype} shaped {list(array.shape)}")
    check_pixels(path, *array.shape[:2])
    return array


def read_array(path: Path) -> np.ndarray:
    with _open(path) as image:
        if isinstance(image, ImageFile.ImageFile) and (image.format, image.mode) == ("PPM", "I"):
            # Pillow stretches a PGM's stated maximum to 65535, which would change the depth's unit.
            arguments = image.tile[0][3]
            if isinstance(arguments, tuple):
                return (np.asarray(image) * (arguments[-1] / 65535)).round().astype(np.uint16)
        return np.asarray(image)


def read_size(path: Path) -> Size:
    with _open(path, whole=False) as image:
        return _size(image)


def _size(image: Any) -> Size:
    return (image.height, image.width) if isinstance(image, Image.Image) else image.shape[:2]


def check_complete(path: Path) -> None:
    """Refuse a truncated PNG or JPEG, decoding it only if it does not end as it should."""
    if ending := _ENDINGS.get(path.suffix.lower()):
        with _decoding(path), io.FileIO(path) as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - len(ending)))
            if file.read() != ending:
                read_array(path)


def read_depth(path: Path) -> np.ndarray:
    """[h,w] in the file's own units, with 0 where there is no depth."""
    stored = read_array(path)
    if stored.dtype.itemsize == 1:
        raise InputError(
            f"{path} is an 8-bit image, but depth needs 16 bits; it was probably converted for viewing"
        )
    if stored.shape[2:] == (3,):
        raise InputError(f"{path} has three channels, but depth has one")
    stored = stored.reshape(stored.shape[:2])
    if stored.dtype.kind == "f":
        return np.nan_to_num(stored.astype(np.float32), copy=False, nan=0, posinf=0, neginf=0).clip(min=0)
    # Kinects write 65535 where they saw nothing, and exporters where the depth is too far to store.
    if stored.dtype.kind == "u" and stored.max() < 65535:
        return stored
    return stored * ((stored > 0) & (stored != 65535))


def read_levels(path: Path) -> np.ndarray:
    """[h,w] of a mask or a confidence map."""
    levels = read_array(path)
    return levels[..., 0] if levels.ndim == 3 else levels


def read_color(path: Path, size: Size) -> tuple[np.ndarray, Size]:
    """[H,W,3] uint8 at `size`, and the size at which it is stored."""
    with _open(path) as image:
        stored = _size(image)
        if not isinstance(image, Image.Image):
            image = Image.fromarray(_tone_mapped(np.asarray(image, np.float32), path))
        elif image.mode.startswith(("I", "F")):
            raise InputError(f"{path} is a 16- or 32-bit grey image, not colour; is it depth?")
        # A JPEG can be decoded straight to a half, a quarter or an eighth of its size.
        _, box = image.draft("RGB", size[::-1]) or (None, None)
        image = image if image.mode == "RGB" else image.convert("RGB")
        if stored != size:
            image = image.resize(size[::-1], Image.Resampling.BILINEAR, box, reducing_gap=1.5)
        return np.asarray(image), stored


def _tone_mapped(linear: np.ndarray, path: Path) -> np.ndarray:
    """Hypersim's operator: gamma 2.2, exposed so that the 90th percentile of brightness shows as 0.8."""
    if linear.shape[2:] != (3,):
        raise InputError(f"{path} does not have three colour channels")
    linear = np.nan_to_num(linear, nan=0, posinf=65504, neginf=0).clip(min=0)
    bright = float(np.percentile(linear @ np.array([0.3, 0.59, 0.11], np.float32), 90))
    exposure = 0.8**2.2 / bright if bright > 1e-4 else 0.0
    return ((linear * exposure).clip(max=1) ** (1 / 2.2) * 255).round().astype(np.uint8)
