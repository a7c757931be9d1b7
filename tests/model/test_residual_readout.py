import pytest
import torch

import pyvox
from pyvox.data.rooms import generate_scan
from pyvox.model.losses import LossWeights, Rays, state_loss
from pyvox.model.residual_readout import ResidualReadout
from pyvox.model.state import SceneState
from pyvox.model.volume import measured_volume


@pytest.fixture(scope="module")
def frames():
    return generate_scan(seed=0, size=(12, 16))[:3]


@pytest.fixture
def state(frames):
    torch.manual_seed(0)
    fields = torch.randn(6, 6, 6, requires_grad=True), torch.rand(3, 6, 6, 6)
    return SceneState(*fields, measured_volume(frames, 6))


def rays_of(frames):
    columns = (*frames.cameras.rays(), frames.color.movedim(1, -1), frames.depth)
    return Rays(*(column.flatten(1, 2) for column in columns))


def test_untrained_it_is_the_fixed_renderer_at_a_higher_cost(frames, state):
    with pyvox.count_work() as plain:
        fixed = state.render(frames.cameras)
    with pyvox.count_work() as work:
        read = ResidualReadout().render(state, frames.cameras)
    torch.testing.assert_close(read[:3], fixed[:3])
    assert work.by_op["pointwise"] == frames.depth.numel() * 64 * (45 + 64 + 4)
    assert work.by_op["render"] > plain.by_op["render"]
    rays, weights = rays_of(frames), LossWeights()
    torch.testing.assert_close(ResidualReadout().loss(state, rays, weights), state_loss(state, rays, weights))


def test_outputs_stay_in_range_even_for_rays_that_miss(frames, state):
    readout = ResidualReadout()
    torch.nn.init.normal_(readout.head.last.weight, std=10)
    color, depth = readout(state, 20 * torch.randn(200, 3), torch.randn(200, 3))
    assert color.min() == 0 and color.max() == 1 and depth.min() >= 0 and depth.isfinite().all()


def test_it_learns_to_correct_a_state_and_passes_gradients_to_it(frames, state):
    readout, losses = ResidualReadout(), []
    optimizer = torch.optim.Adam(readout.parameters(), 0.01)
    for _ in range(40):
        optimizer.zero_grad()
        losses.append(readout.loss(state, rays_of(frames), LossWeights(surface=0))["loss"])
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.6 * losses[0] and state.density.grad.any()
