import numpy as np
import pytest
import torch

import pyvox
from benchmarks import classical
from pyvox import native
from pyvox.ops.fill import fill, fill_channels

PATTERNS = {
    "pinholes": lambda y, x, noise: noise < 0.7,
    "scattered": lambda y, x, noise: noise < 0.01,
    "half": lambda y, x, noise: (x < x.max() / 2) & (noise < 0.9),
    "one pixel": lambda y, x, noise: noise == noise.max(),
    "corners": lambda y, x, noise: (x + y == 0) | (x + y == (x + y).max()),
    "maze": lambda y, x, noise: ((y % 8 == 3) & (x > 1)) | ((y % 8 == 7) & (x < x.max() - 1)),
    "coarse pixels": lambda y, x, noise: (x % 2 == 0) & (y % 2 == 0),
    "none": lambda y, x, noise: noise < 0,
    "all": lambda y, x, noise: noise >= 0,
}


@pytest.fixture(params=["reference", "cpu", "triton"])
def device(request):
    if request.param not in pyvox.ops.backends.available_backends():
        pytest.skip("Triton is not available")
    with pyvox.backend(request.param):
        yield "cuda" if request.param == "triton" and torch.cuda.is_available() else "cpu"


def tilted_cameras(size, views):
    height, width = size
    focal = max(size)
    intrinsics = [[focal, 0.3, width / 2], [0, focal, height / 2], [0.1 / focal, -0.2 / focal, 1]]
    return pyvox.Cameras(torch.tensor(intrinsics).double(), torch.eye(4).expand(views, 4, 4), size)


def holed(size, seed=0, names=tuple(PATTERNS)):
    """One image for each pattern, with depths from 0.3 to 30 m."""
    rng = np.random.default_rng(seed)
    known = [PATTERNS[name](*np.indices(size), rng.random(size)) for name in names]
    depth = 0.3 * 100 ** rng.random((len(names), *size)) * np.stack(known)
    return torch.from_numpy(depth), tilted_cameras(size, len(names))


def direct(depth, cameras):
    cosines = [
        classical.pixel_rays(each, cameras.size)[..., 2] for each in cameras.intrinsics.double().numpy()
    ]
    return torch.from_numpy(np.stack(list(map(classical.fill, depth.double().numpy(), cosines))))


@pytest.mark.parametrize("size", [(1, 1), (1, 2), (2, 2), (1, 301), (257, 1), (3, 130), (17, 33), (40, 48)])
def test_agrees_with_a_direct_solve(device, size):
    depth, cameras = holed(size)
    expected, cameras = direct(depth, cameras), cameras.to(device)
    torch.testing.assert_close(fill(depth.to(device), cameras).cpu(), expected, rtol=0, atol=1e-9)
    single = fill(depth.float().to(device), cameras).cpu()
    torch.testing.assert_close(single, expected.float(), rtol=5e-6, atol=0)
    assert torch.equal(single[depth > 0], depth.float()[depth > 0])


@pytest.mark.parametrize("name", native.instruction_sets())
def test_every_instruction_set_on_random_sizes(name):
    for seed, size in enumerate(np.random.default_rng(0).integers(1, 40, (12, 2)).tolist()):
        depth, cameras = holed(size, seed)
        with native.use_instruction_set(name):
            torch.testing.assert_close(fill(depth, cameras), direct(depth, cameras), rtol=0, atol=1e-9)


def test_reprojected_real_frames(sample_data):
    frames = pyvox.read(sample_data / "hololens_sofa", size=(128, 160))
    source, cameras = frames[0], frames.cameras[[3, 12]].to(torch.float64)
    depth = pyvox.reproject(source.cameras.unproject(source.depth)[source.depth > 0].double(), cameras)
    assert depth.any() and not depth.all()
    torch.testing.assert_close(fill(depth, cameras), direct(depth, cameras), rtol=0, atol=1e-9)


@pytest.mark.parametrize("size", [(30, 40), (480, 640), (1, 50_000)])
def test_the_number_of_steps_does_not_grow_with_the_image(size):
    depth, cameras = holed(size)
    filled = torch.empty_like(depth)
    assert (
        0
        < native.kernels().fill(depth, None, cameras.intrinsics, filled, True, len(depth), 1, *size, 1)
        <= 18
    )


@pytest.mark.parametrize("dtype, tolerance", [(torch.float64, 1e-9), (torch.float32, 2e-5)])
def test_a_large_plane_is_restored_from_its_border(dtype, tolerance):
    cameras = pyvox.Cameras([[500, 0, 320], [0, 500, 240], [0, 0, 1]], torch.eye(4).double(), (480, 640))
    plane = 3 / (cameras.rays()[1] @ torch.tensor([0.4, -0.3, 0.9]).double())
    depth = plane.to(dtype, copy=True)
    depth[:, 1:-1, 1:-1] = 0
    torch.testing.assert_close(fill(depth, cameras).double(), plane, rtol=0, atol=tolerance)


def test_values_that_are_no_depth_are_holes(device):
    depth, cameras = (each.to(device) for each in holed((9, 14)))
    junk = depth.new_tensor([torch.nan, torch.inf, -torch.inf, -1, -0.0]).repeat(depth.numel())
    spoilt = depth.where(depth > 0, junk[: depth.numel()].view_as(depth))
    assert torch.equal(fill(spoilt, cameras), fill(depth, cameras))


def test_extreme_depths_stay_positive_and_finite(device):
    depth, cameras = holed((12, 12), names=["half"])
    depth[0, 0, 0], depth[0, -1, 0] = 1e-30, 1e30
    filled = fill(depth.float().to(device), cameras.to(device))
    assert (filled > 0).all() and filled.isfinite().all()


def test_batches_strides_halves_and_no_views(device):
    depth, cameras = (each.to(device).to(torch.float32) for each in holed((6, 9)))
    expected = fill(depth, cameras)
    assert torch.equal(fill(depth.mT.contiguous().mT, cameras), expected)
    both = torch.stack([depth, 2 * depth])
    for batch in (cameras, pyvox.Cameras.stack([cameras, cameras])):
        torch.testing.assert_close(fill(both, batch), torch.stack([expected, 2 * expected]))
    with torch.autocast(device, torch.bfloat16), torch.inference_mode():
        assert torch.equal(fill(depth, cameras), expected)
    assert torch.equal(fill(depth.half(), cameras), fill(depth.half().float(), cameras))
    assert fill(depth[:0], cameras[:0]).shape == (0, 6, 9)


def test_bits_depend_on_neither_threads_nor_earlier_images():
    depth, cameras = holed((31, 45))
    alone = torch.cat([fill(depth[i, None], cameras[i]) for i in reversed(range(len(depth)))]).flip(0)
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        assert torch.equal(fill(depth, cameras), alone)
    finally:
        torch.set_num_threads(threads)


def test_channels_share_their_holes(device):
    known = holed((13, 18))[0] > 0
    values = torch.randn(len(known), 3, 13, 18, generator=torch.Generator().manual_seed(0)).double()
    values[:, 2] = -4
    values[:, 1, 5, 5] = torch.nan
    filled = fill_channels(values.to(device), known.to(device)).cpu()
    known[:, 5, 5] = False
    for images, mask, results in zip(values.numpy(), known.numpy(), filled, strict=True):
        np.testing.assert_allclose(results, [classical.harmonic(each, mask) for each in images], 0, 1e-10)


def test_behaves_like_a_torch_op(device):
    depth, cameras = (each.to(device).to(torch.float32) for each in holed((5, 7), names=["half", "none"]))
    chosen = pyvox.ops.backends.choose("depth", depth)
    torch.library.opcheck(torch.ops.pyvox.fill, (depth, cameras.intrinsics, chosen))
    torch.library.opcheck(torch.ops.pyvox.fill_channels, (depth[:, None], depth > 0, chosen))
    compiled = torch.compile(fill, fullgraph=True, backend="aot_eager")
    with pyvox.count_work() as work:
        assert torch.equal(compiled(depth, cameras), fill(depth, cameras))
    assert work.by_op == {"fill": 2 * depth.numel()}


def test_bad_arguments_are_named():
    depth, cameras = holed((5, 7))
    with pytest.raises(ValueError, match=r"cameras\.resized"):
        fill(depth[..., :6], cameras)
    with pytest.raises(ValueError, match="views"):
        fill(depth[:2], cameras)
    with pytest.raises(ValueError, match="depth requires a gradient"):
        fill(depth.clone().requires_grad_(), cameras)
    with pytest.raises(TypeError, match="depth"):
        fill(depth.long(), cameras)
    with pytest.raises(ValueError, match="known"):
        fill_channels(depth[:, None], depth[:1] > 0)
