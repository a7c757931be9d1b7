"""The readers on real recordings."""

import pytest
import torch

from pyvox.data.readers import read
from pyvox.errors import InputError


def disagreement(first, second):
    """Median relative error of one frame's depth, seen from the other."""
    seen = second.cameras.project(first.cameras.unproject(first.depth)[first.depth > 0])
    x, y = seen.pixels[seen.valid].round().long().T
    measured = second.depth[0, y, x]
    return (seen.depth[seen.valid] / measured - 1)[measured > 0].abs().median()


@pytest.mark.parametrize(
    ("name", "count", "size", "limit"),
    [
        ("hololens_dining", 40, (360, 540), 0.003),
        ("hololens_sofa", 30, (360, 540), 0.003),
        ("redwood_livingroom1", 36, (480, 640), 0.0007),
        ("rgbd_dataset_freiburg1_rpy", 5, (480, 640), 0.009),
        ("princeton_bin", 5, (480, 640), 0.009),
    ],
)
def test_neighbouring_frames_agree(sample_data, name, count, size, limit):
    frames = read(sample_data / name)
    assert (len(frames), frames.size, frames.skipped) == (count, size, ())
    five = list(frames[:5])
    assert torch.stack(list(map(disagreement, five, five[1:]))).mean() < limit


def test_hypersim_floor_is_flat_at_zero(sample_data):
    frames = read(sample_data / "hypersim_sample" / "ai_037_002")
    height = frames.cameras.unproject(frames.depth)[frames.depth > 0][:, 2]
    assert height.min() > -0.001
    assert (height < 0.009).float().mean() == pytest.approx(0.19, abs=0.01)
    with pytest.raises(InputError, match="no colour"):
        _ = frames.color


@pytest.mark.parametrize("stride", [1, 2, 3, 4])
def test_a_camera_that_only_turns_is_not_taken_for_a_wrong_unit(sample_data, stride):
    assert len(read(sample_data / "rgbd_dataset_freiburg1_rpy", stride=stride)) == len(range(0, 5, stride))
