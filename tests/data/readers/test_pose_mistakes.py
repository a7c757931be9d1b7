import numpy as np
import pytest

import pyvox
from pyvox.errors import InputError
from tests.test_reconstruct import save_scan

MILLIMETRES = np.ones((4, 4))
MILLIMETRES[:3, 3] = 1000


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (np.linalg.inv, "world-to-camera"),
        (lambda poses: poses * [1, -1, -1, 1], "OpenGL"),
        (lambda poses: poses * MILLIMETRES, "positions by 1000"),
        (lambda poses: poses + 5e5 * (MILLIMETRES > 1), "georeferenced"),
    ],
)
def test_poses_in_another_convention_are_named(tmp_path, mistake, message):
    scan = save_scan(tmp_path, 24)
    assert len(pyvox.read(scan)) == 24
    poses = np.loadtxt(scan / "poses.txt").reshape(-1, 4, 4)
    np.savetxt(scan / "poses.txt", mistake(poses).reshape(-1, 16))
    with pytest.raises(InputError, match=message):
        pyvox.read(scan)
