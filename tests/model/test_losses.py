import math

import pytest
import torch

from pyvox.errors import InputError
from pyvox.model.losses import LossWeights, Rays, depth_loss, has_sample_in, state_loss
from pyvox.model.state import SceneState
from pyvox.model.volume import Volume

VOLUME = Volume(torch.eye(4), torch.tensor([[-2.0, -2, 0], [2, 2, 4]]), 16)


def state_of(density, samples=64):
    return SceneState(
        density.expand(16, 16, 16).clone().requires_grad_(), torch.zeros(3, 16, 16, 16), VOLUME, samples
    )


def forward_rays(*depths):
    zeros = torch.zeros(1, len(depths), 3)
    return Rays(zeros, zeros + torch.tensor([0.0, 0, 1]), zeros + 0.25, torch.tensor([depths]))


def wall(distance):
    return state_of(torch.where(VOLUME.centers[:, 2] > distance, 200.0, -200.0).view(16, 16, 16))


def test_terms_of_a_wall():
    right = state_loss(wall(2), forward_rays(2.0), LossWeights())
    assert right["depth"] < 0.03 and right["surface"] < 1e-4 and abs(right["color"] - 0.25) < 1e-5
    blocked = state_loss(wall(1), forward_rays(3.0), LossWeights(2, 3, 0.5))
    assert blocked["surface"].item() == pytest.approx(-math.log(1e-8), rel=1e-3)
    torch.testing.assert_close(
        blocked["loss"], 2 * blocked["color"] + 3 * blocked["depth"] + blocked["surface"] / 2
    )


def test_the_surface_loss_skips_rays_without_truth_or_without_a_sample():
    fog = state_of(torch.tensor(-1.0))
    alone, mixed = (
        state_loss(fog, rays, LossWeights()) for rays in (forward_rays(2.0), forward_rays(2.0, 9, 0))
    )
    torch.testing.assert_close(alone["surface"], mixed["surface"])


def test_has_sample_agrees_with_rendering_a_fog():
    generator = torch.Generator().manual_seed(0)
    origins, directions = 2 * torch.randn(2, 2, 500, 3, generator=generator)
    near = 6 * torch.rand(2, 500, generator=generator) - 1
    band, fog = (near, near + 0.2), state_of(torch.tensor(-5.0), samples=8)
    expected = fog.render_rays(origins, directions, band=band).band > 0
    assert 20 < expected.sum() < 900
    assert torch.equal(has_sample_in(band, fog, Rays(origins, directions, origins, None)), expected)


def test_each_query_weighs_the_same():
    truth = torch.tensor([[1.0, 1, 1], [2, 0, 0], [0, 0, 0]])
    assert depth_loss(torch.ones(3, 3), truth).item() == pytest.approx(0.25)


def test_no_valid_depth_gives_finite_gradients_and_no_depth_an_error():
    state = wall(2)
    state_loss(state, forward_rays(0.0), LossWeights())["loss"].backward()
    assert state.density.grad.isfinite().all()
    unlabelled = forward_rays(2.0)._replace(depth=None)
    assert set(state_loss(state, unlabelled, LossWeights(1, 0, 0))) == {"loss", "color"}
    with pytest.raises(InputError, match="need frames with depth"):
        state_loss(state, unlabelled, LossWeights())
