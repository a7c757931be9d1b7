"""Reading a scan to tensors, beside the loop that one would write with Pillow."""

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

import pyvox

COUNT = 120


def write_scan(root, suffix, color_size):
    """A photograph and a noisy slanted plane, so that the files compress as a sensor's do."""
    random = np.random.default_rng(0)
    photograph = np.asarray(Image.fromarray(data.astronaut()).resize(color_size[::-1]))
    y, x = np.mgrid[:480, :640]
    for folder in ("images", "depth"):
        (root / folder).mkdir()
    for n in range(COUNT):
        Image.fromarray(np.roll(photograph, 3 * n, 1)).save(root / f"images/{n:05}{suffix}", quality=90)
        depth = 1500 + 2 * x + y + random.integers(4, size=x.shape)
        Image.fromarray(depth.astype(np.uint16)).save(root / f"depth/{n:05}.png")
    np.savetxt(root / "poses.txt", np.tile(np.eye(4).ravel(), (COUNT, 1)))
    np.savetxt(root / "K.txt", [[525, 0, 319.5], [0, 525, 239.5], [0, 0, 1]])


def pillow_loop(root, size):
    """It checks nothing, reads no poses and leaves the depth planar."""
    colors, depths = [], []
    for color, depth in zip(sorted(root.glob("images/*")), sorted(root.glob("depth/*")), strict=True):
        with Image.open(color) as image:
            colors.append(np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR), np.float32) / 255)
        with Image.open(depth) as image:
            depths.append(np.asarray(image.resize(size[::-1], Image.Resampling.NEAREST), np.float32) / 1000)
    return torch.from_numpy(np.stack(colors)).permute(0, 3, 1, 2), torch.from_numpy(np.stack(depths))


@pytest.mark.parametrize(
    ("suffix", "color_size", "size"),
    [
        (".jpg", (480, 640), (128, 160)),
        (".jpg", (968, 1296), (128, 160)),
        (".png", (480, 640), (128, 160)),
        (".jpg", (480, 640), (480, 640)),
    ],
)
def test_read(compare, tmp_path, suffix, color_size, size):
    write_scan(tmp_path, suffix, color_size)

    def read():
        frames = pyvox.read(tmp_path, size)
        return frames.color, frames.depth

    assert (read()[0] - pillow_loop(tmp_path, size)[0]).abs().mean() < 0.01
    name = f"read {COUNT} frames, {suffix[1:]} {color_size[0]}×{color_size[1]} to {size[0]}×{size[1]}"
    compare(name, {"pyvox": read, "Pillow loop": lambda: pillow_loop(tmp_path, size)}, floor=1)
