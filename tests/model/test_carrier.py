from dataclasses import replace

import pytest
import torch
from torch import nn

import pyvox
from pyvox.data.rooms import generate_scan
from pyvox.errors import InputError
from pyvox.model.carrier import SITES, Carrier, CarrierConfig, Evidence
from pyvox.model.volume import measured_volume, prior_volume
from pyvox.train.loop import seeded

SMALL = CarrierConfig(grid=8, samples=16)


@pytest.fixture(scope="module")
def frames():
    return generate_scan(0, frames=6, size=(16, 20))


def build(config=SMALL):
    with seeded(0):
        return Carrier(config)


@pytest.fixture
def carrier():
    carrier = build()
    with seeded(1):
        torch.nn.init.normal_(carrier.bypass)
    return carrier


def assert_same(first, second, exact=False):
    torch.testing.assert_close(first.tensors(), second.tensors(), **({"rtol": 0, "atol": 0} if exact else {}))


def test_parameter_counts():
    counts = [
        sum(p.numel() for p in Carrier(CarrierConfig(depth_input=d)).parameters()) for d in (False, True)
    ]
    assert counts == [5125, 5150]


def test_the_bypass_changes_nothing_at_first_but_gets_a_gradient(frames):
    with_depth = build()
    state = with_depth(frames)
    assert_same(state, build(replace(SMALL, depth_input=False))(frames), exact=True)
    state.render(frames[:1].cameras).depth.sum().backward()
    assert with_depth.bypass.grad.abs().min() > 0


def test_without_depth_input_and_with_prior_bounds_depth_is_not_read(frames, carrier):
    blind = build(replace(SMALL, depth_input=False, bounds="prior", near=0.5, far=5))
    color_only = pyvox.Frames(frames.color, None, frames.cameras)
    assert_same(blind(frames), blind(color_only), exact=True)
    with pytest.raises(InputError, match="measured bounds need"):
        carrier(color_only)
    with pytest.raises(InputError, match="takes depth as input"):
        carrier(color_only, SMALL.place(frames))


def test_one_view_gives_no_colour_evidence_below_min_views(frames):
    negative = pyvox.Frames(1 - frames.color, frames.depth, frames.cameras, "ray")
    for min_views, same in ((2, True), (1, False)):
        carrier = build(replace(SMALL, min_views=min_views))
        assert torch.equal(carrier(frames[0]).density, carrier(negative[0]).density) == same


def test_frame_by_frame_equals_all_at_once_with_gradients(frames, carrier):
    volume = SMALL.place(frames[:2])
    evidence = Evidence(volume)
    for frame in frames:
        evidence = carrier.observe(frame, evidence)
    states = carrier.read(evidence).state, carrier(frames, volume)
    assert evidence.views == 6
    assert_same(*states)
    gradients = [torch.autograd.grad(state.density.mean(), list(carrier.parameters())) for state in states]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("site", SITES)
def test_an_offset_acts_as_a_change_of_that_matrix(frames, carrier, site):
    evidence = carrier.observe(frames)
    plain, offsets = carrier.read(evidence), {site: torch.linspace(-1, 1, 128).view(8, 16)}
    moved = carrier.read(evidence, offsets)
    with pyvox.count_work() as work:
        assert_same(carrier.reread(plain, offsets).state, moved.state, exact=True)
    assert ("voxel_conv" in work.by_op) == (site == "fuse")
    assert_same(carrier.reread(moved, {}).state, plain.state, exact=True)
    assert not torch.allclose(moved.state.density, plain.state.density)
    assert torch.equal(moved.activations["complete"], plain.activations["complete"]) == (site == "complete")
    with torch.no_grad():
        getattr(carrier, site).down.weight += offsets[site]
    assert_same(carrier.read(evidence).state, moved.state)


def test_bad_offsets_are_refused(frames, carrier):
    evidence = carrier.observe(frames)
    with pytest.raises(ValueError, match="writable sites"):
        carrier.read(evidence, {"refine": torch.zeros(8, 16)})
    with pytest.raises(ValueError, match=r"must be \[8, 16\]"):
        carrier.read(evidence, {"fuse": torch.zeros(16)})


def test_moving_the_world_changes_no_prediction(frames, carrier):
    motion = torch.eye(4)
    motion[:3, :3] = torch.matrix_exp(torch.tensor([[0, 1.0, 0.5], [-1, 0, 2], [-0.5, -2, 0]]))
    motion[:3, 3] = torch.tensor([3.0, -2, 1])
    cameras = pyvox.Cameras(frames.cameras.intrinsics, motion @ frames.cameras.cam_to_world, frames.size)
    moved = pyvox.Frames(frames.color, frames.depth, cameras, "ray")
    here, there = (carrier(each[:4]).render(each[4:].cameras, normals=True) for each in (frames, moved))
    torch.testing.assert_close(here.depth, there.depth, atol=1e-3, rtol=0)
    assert (here.normals @ motion[:3, :3].T - there.normals).abs().median() < 1e-3


def test_a_voxel_is_rendered_where_its_evidence_was_gathered(frames, carrier):
    state = carrier(frames)
    index = (5 * 8 + 2) * 8 + 6
    origin = frames.cameras.centers[0]
    offset = state.volume.centers[index] - origin
    spike = torch.full((512,), -30.0).index_fill(0, torch.tensor(index), 30).view(8, 8, 8)
    out = replace(state, density=spike, samples=256).render_rays(origin, offset)
    assert out.opacity > 0.5
    assert abs(out.depth / out.opacity - offset.norm()) < state.volume.voxel_size.norm() / 2


def test_bounds_rules(frames):
    measured = measured_volume(frames, 8)
    points = torch.cat([frames.cameras.unproject(frames.depth).reshape(-1, 3), frames.cameras.centers])
    local = measured.points_to_local(points)
    assert measured.contains(points).all()
    torch.testing.assert_close(8 * measured.voxel_size, 1.1 * (local.amax(0) - local.amin(0)))
    prior = prior_volume(frames.cameras, 1, 3, 8)
    inside = [
        prior.contains(frames.cameras.unproject(torch.full_like(frames.depth, d))).all() for d in (1, 3, 4)
    ]
    assert inside == [True, True, False]
    empty = pyvox.Frames(frames.color[:1], frames.depth[:1] * 0, frames.cameras[:1], "ray")
    torch.testing.assert_close(measured_volume(empty, 8).voxel_size, torch.full((3,), 1 / 8))
    assert torch.equal(replace(SMALL, bounds_frames=1).place(frames).bounds, SMALL.place(frames[0]).bounds)


def test_convolutions_load_into_torchs_own_layers(frames, carrier):
    """This also fixes their names in checkpoints."""
    grid = torch.randn(1, 8, 3, 4, 5, generator=torch.Generator().manual_seed(0))
    refined = carrier.refine(grid[0].movedim(0, -1)).movedim(-1, 0)[None]
    for ours, kind, inputs, result in [
        (carrier.encoder, nn.Conv2d, frames.color, carrier.encode(frames.color)),
        (carrier.refine, nn.Conv3d, grid, refined),
    ]:
        first, second = kind(inputs.shape[1], 8, 3, padding=1), kind(8, 8, 3, padding=1)
        theirs = nn.Sequential(first, nn.SiLU(), second, nn.SiLU())
        theirs.load_state_dict(ours.state_dict())
        torch.testing.assert_close(result, theirs(inputs))


def test_save_and_load(tmp_path, frames, carrier):
    carrier.save(tmp_path / "carrier.safetensors")
    loaded = Carrier.load(tmp_path / "carrier.safetensors")
    assert loaded.config == SMALL
    assert_same(loaded(frames), carrier(frames), exact=True)


@pytest.mark.parametrize(
    "options",
    [
        {"grid": 0},
        {"grid": 512},
        {"near": 1, "far": 2},
        {"bounds": "prior", "near": 2, "far": 1},
        {"bounds": "x"},
    ],
)
def test_bad_configs_are_refused(options):
    with pytest.raises(InputError):
        CarrierConfig(**options)
