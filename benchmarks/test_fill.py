"""`fill` against SciPy's sparse direct solve, in float64, on reprojected real frames."""

import numpy as np
import pytest
import torch

import pyvox
from benchmarks import classical


@pytest.mark.parametrize("scan", ["hololens_sofa", "redwood_livingroom1"])
@pytest.mark.parametrize("size, views, floor", [((128, 160), 1, 5), ((128, 160), 16, 10), ((480, 640), 1, 5)])
@pytest.mark.parametrize("gap", [1, 10])  # The next frame leaves cracks; a later one, wide holes.
def test_fill(compare, sample_data, scan, size, views, floor, gap):
    frames = pyvox.read(sample_data / scan, size=size)
    source, cameras = frames[0], frames.cameras[gap : gap + views].to(torch.float64)
    depth = pyvox.reproject(source.cameras.unproject(source.depth)[source.depth > 0].double(), cameras)
    images, cosines = depth.numpy(), cameras.axis_cosines().numpy()
    ways = {
        "pyvox": lambda: pyvox.fill(depth, cameras),
        "scipy": lambda: list(map(classical.fill, images, cosines)),
    }
    np.testing.assert_allclose(ways["pyvox"](), ways["scipy"](), rtol=0, atol=1e-9)
    compare(f"fill {views}×{size[0]}×{size[1]}, {scan}, {gap} on", ways, floor=floor)
