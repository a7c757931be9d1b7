import numpy as np
import pytest
from PIL import Image

from pyvox.data.rooms import generate_scan


@pytest.fixture
def save_room():
    """Writes a small scan of a generated room to a folder, in the DeepVideoMVS layout."""

    def save(folder, seed, frames=16):
        scan = generate_scan(seed, frames, (24, 32), fov=70)
        colors = (255 * scan.color).byte().permute(0, 2, 3, 1).numpy()
        depths = (1000 * scan.cameras.to_planar_depth(scan.depth)).numpy().astype(np.uint16)
        for name, images in (("images", colors), ("depth", depths)):
            (folder / name).mkdir(parents=True)
            for number, image in enumerate(images):
                Image.fromarray(image).save(folder / name / f"{number:05}.png")
        np.savetxt(folder / "poses.txt", scan.cameras.cam_to_world.flatten(1))
        np.savetxt(folder / "K.txt", scan.cameras.intrinsics[0])
        return scan

    return save
