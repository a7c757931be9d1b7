"""The default Scene: its time beside reproject + fill in NumPy and SciPy, and its memory on a long walk."""

import numpy as np
import pytest

import pyvox
from benchmarks import classical
from pyvox.data.rooms import SensorModel, generate_scan


@pytest.mark.parametrize("scan", ["generated room", "hololens_dining", "redwood_livingroom1"])
def test_add_12_and_view_2(compare, request, scan):
    """The floor is a quarter: the scene may take four times as long."""
    if scan == "generated room":
        frames = generate_scan(900_000, sensor=SensorModel())
    else:
        frames = pyvox.read(request.getfixturevalue("sample_data") / scan, size=(128, 160), stop=16)
    frames = pyvox.Frames(frames.color, frames.depth, frames.cameras, "ray")
    lenses, poses = frames.cameras.intrinsics.double().numpy(), frames.cameras.cam_to_world.double().numpy()
    depth = frames.depth.double().numpy()

    def ours():
        scene = pyvox.Scene()
        scene.add(frames[:12])
        return scene.view(frames.cameras[[13, 15]])

    def theirs():
        points = np.concatenate(
            [classical.unproject(depth[i], lenses[i], poses[i])[depth[i] > 0] for i in range(12)]
        )
        buffers = {i: classical.reproject(points, lenses[i], poses[i], frames.size) for i in (13, 15)}
        return [
            classical.fill(z, classical.pixel_rays(lenses[i], frames.size)[..., 2])
            for i, z in buffers.items()
        ]

    compare(f"Scene: add 12 frames and view 2, {scan}", {"pyvox": ours, "numpy + scipy": theirs}, floor=0.25)
