"""A box-shaped room, photographed in NumPy and saved as each format's documentation describes."""

import json
from fractions import Fraction

import h5py
import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

LOW, HIGH = np.array([-1.5, -1.0, -1.0]), np.array([1.6, 1.2, 2.5])
FLIP = np.diag([1.0, -1, -1, 1])
SIZE = (48, 64)


def pinhole(fx, fy, cx, cy):
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1.0]])


def scaled(matrix, x, y):
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]]) @ matrix


LENS = pinhole(55, 57, 32.5, 22.75)


def pose(frame):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("yxz", [5 * frame - 12, 2 * frame - 6, 3], degrees=True).as_matrix()
    matrix[:3, 3] = [0.4 - 0.11 * frame, 0.03 * frame, 0.12 * frame - 0.3]
    return matrix


def paint(points):
    return 0.5 + 0.4 * np.sin(2 * points + np.array([0, 1, 2]))


def trace(frame, rays):
    """Colour, and depth in units of the rays' length, for rays [H,W,3] in the camera's OpenCV axes."""
    origin, directions = pose(frame)[:3, 3], rays @ pose(frame)[:3, :3].T
    steps = ((np.where(directions > 0, HIGH, LOW) - origin) / directions).min(-1)
    return (paint(origin + steps[..., None] * directions) * 255).round().astype(np.uint8), steps


def pixel_rays(matrix, size):
    y, x = np.mgrid[: size[0], : size[1]]
    return np.stack([x, y, np.ones(size)], -1) @ np.linalg.inv(matrix).T


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".hdf5":
        with h5py.File(path, "w") as file:
            file["dataset"] = pixels
    else:
        Image.fromarray(pixels).save(path, quality=97, subsampling=0)


def photograph(frame, color_path, depth_path, matrix=LENS, size=SIZE, scale=1000, rays=None):
    color, depth = trace(frame, pixel_rays(matrix, size) if rays is None else rays)
    if color_path:
        save(color_path, color)
    if depth_path:
        save(depth_path, (depth * scale).round().astype(np.uint16))


def words(values, separator=" "):
    return separator.join(f"{value:.9g}" for value in np.ravel(values))


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def quaternion_pose(frame):
    return [*pose(frame)[:3, 3], *Rotation.from_matrix(pose(frame)[:3, :3]).as_quat()]


def deepvideomvs(root, count=6):
    for n in range(count):
        photograph(n, root / f"images/{2 * n + 7:05}.png", root / f"depth/{2 * n + 7:05}.png")
    write(root / "poses.txt", [words(pose(n)) for n in range(count)])
    write(root / "K.txt", map(words, LENS))


def redwood(root, count=6):
    for n in range(count):
        photograph(n, root / f"color/{6 * n:05}.jpg", root / f"depth/{6 * n:05}.png")
    entries = [[f"{6 * n} {6 * n} {6 * n + 1}", *map(words, pose(n))] for n in range(count)]
    write(root / "scan.log", [line for entry in entries for line in entry])
    camera = {"width": SIZE[1], "height": SIZE[0], "intrinsic_matrix": LENS.T.ravel().tolist()}
    write(root / "camera.json", [json.dumps(camera)])


def tum(root, count=6):
    matrix = scaled(pinhole(520.9, 521.0, 325.1, 249.7), 0.1, 0.1)
    times = [1311868164.1 + n / 30 for n in range(count)]
    for n, time in enumerate(times):
        photograph(
            n, root / f"rgb/{time:.6f}.png", root / f"depth/{time + 0.015:.6f}.png", matrix, scale=5000
        )
    header = "# file: 'rgbd_dataset_freiburg2_desk.bag'"
    for kind, lag in (("rgb", 0), ("depth", 0.015)):
        write(root / f"{kind}.txt", [header, *(f"{t + lag:.6f} {kind}/{t + lag:.6f}.png" for t in times)])
    track = [f"{time - 0.002:.4f} {words(quaternion_pose(n))}" for n, time in enumerate(times)]
    write(root / "groundtruth.txt", [header, *track])


def sevenscenes(root, count=6):
    for n in range(count):
        stem = f"seq-{n // 4 + 1:02}/frame-{n % 4:06}"
        photograph(n, root / f"{stem}.color.png", root / f"{stem}.depth.png")
        write(root / f"{stem}.pose.txt", [words(row, "\t") + "\t" for row in pose(n)])
    write(root / "camera-intrinsics.txt", map(words, LENS))


def scannet(root, count=6):
    color_lens = pinhole(102, 104, 62, 50)  # Wider than the depth camera, and off its centre.
    for n in range(count):
        photograph(n, root / f"color/{4 * n}.jpg", None, color_lens, (97, 130))
        photograph(n, None, root / f"depth/{4 * n}.png")
        write(root / f"pose/{4 * n}.txt", map(words, pose(n)))
    for kind, matrix in (("color", color_lens), ("depth", LENS)):
        padded = np.eye(4)
        padded[:3, :3] = matrix
        write(root / f"intrinsic/intrinsic_{kind}.txt", map(words, padded))


def replica(root, count=6):
    matrix = scaled(pinhole(600, 600, 599.5, 339.5), 0.1, 0.1)
    for n in range(count):
        files = root / f"results/frame{n:06}.jpg", root / f"results/depth{n:06}.png"
        photograph(n, *files, matrix, (68, 120), 6553.5)
    write(root / "traj.txt", [words(pose(n)) for n in range(count)])


def nerfstudio(root, count=6, rays=None, **lens):
    frames = []
    for n in reversed(range(count)):
        files = {"file_path": f"./images/frame_{n + 7}.png", "depth_file_path": f"depths/frame_{n + 7}.png"}
        photograph(n, *(root / name for name in files.values()), rays=rays)
        frames.append({**files, "transform_matrix": (pose(n) @ FLIP).tolist()})
    shared = {"fl_x": 55, "fl_y": 57, "cx": 33, "cy": 23.25, "w": 64, "h": 48, "k1": 0, **lens}
    write(root / "transforms.json", [json.dumps({**shared, "frames": frames}, indent=1)])


def hypersim(root, count=6, hdr=False):
    from_uv = np.array([[0.58, 0, -0.07], [0, 0.43, 0.09], [0, 0.04, -1.004]])  # Tilted and shifted.
    y, x = np.mgrid[: SIZE[0], : SIZE[1]] + 0.5
    rays = np.stack([2 * x / SIZE[1] - 1, 1 - 2 * y / SIZE[0], np.ones(SIZE)], -1) @ from_uv.T * (1, -1, -1)
    for n in range(count):
        color, distance = trace(n, rays / np.linalg.norm(rays, axis=-1, keepdims=True))
        distance[5, 5] = np.nan
        stem = f"images/scene_cam_00_{{}}/frame.{2 * n:04}."  # Odd frames are missing from the release.
        save(root / (stem.format("geometry_hdf5") + "depth_meters.hdf5"), distance.astype(np.float16))
        if hdr:
            save(root / (stem.format("final_hdf5") + "color.hdf5"), (7 * (color / 255) ** 2.2).astype("f2"))
        else:
            save(root / (stem.format("final_preview") + "color.jpg"), color)
    track = np.stack([pose(n / 2) @ FLIP for n in range(2 * count)])
    save(root / "_detail/cam_00/camera_keyframe_positions.hdf5", track[:, :3, 3] / 0.0254)
    save(root / "_detail/cam_00/camera_keyframe_orientations.hdf5", track[:, :3, :3])
    write(
        root / "_detail/metadata_scene.csv",
        ["parameter_name,parameter_value", "meters_per_asset_unit,0.0254"],
    )
    columns = ",".join(f"M_cam_from_uv_{i}{j}" for i in range(3) for j in range(3))
    header = f"scene_name,settings_output_img_height,settings_output_img_width,{columns}"
    write(
        root.parent / "metadata_camera_parameters.csv",
        [header, f"{root.name},48.0,64.0,{words(from_uv, ',')}"],
    )


def stray(root, count=6, dropped=(), step=1.0, rays=None):
    """`rays` turns the pinhole rays of an image into those of a distorting lens."""
    av = pytest.importorskip("av")
    rows = [
        "timestamp, frame, x, y, z, qx, qy, qz, qw, fx, fy, cx, cy, distortion_center_x, distortion_center_y"
    ]
    root.mkdir(parents=True)
    with av.open(str(root / "rgb.mp4"), "w") as container:
        settings = "crf=8:keyint=4:min-keyint=4:pools=none:frame-threads=1:log-level=none"
        stream = container.add_stream(
            "libx265", rate=60, options={"x265-params": settings, "preset": "ultrafast"}
        )
        stream.height, stream.width = 144, 192
        for n in range(count):
            matrix = scaled(LENS, 3, 3) + np.diag([4.0, 4, 0]) * n * step  # The phone refocuses.
            fine, coarse = pixel_rays(matrix, (144, 192)), pixel_rays(scaled(matrix, 1 / 3, 1 / 3), SIZE)
            fine, coarse = (rays(view, matrix) if rays else view for view in (fine, coarse))
            photograph(n * step, None, root / f"depth/{n:06}.png", rays=coarse)
            levels = np.full(SIZE, 2, np.uint8)
            levels[:4, :4], levels[:4, 4:8] = 0, 1
            save(root / f"confidence/{n:06}.png", levels)
            values = [*quaternion_pose(n * step), *matrix[[0, 1, 0, 1], [0, 1, 2, 2]]]
            rows.append(f"{500 + n / 60}, {n:06}, {words(values, ', ')}, , ")
            if n not in dropped:
                picture = av.VideoFrame.from_ndarray(trace(n * step, fine)[0], "rgb24")
                picture.pts, picture.time_base = n, Fraction(1, 60)
                container.mux(stream.encode(picture))
        container.mux(stream.encode())
    write(root / "odometry.csv", rows)
    write(root / "camera_matrix.csv", [words(row, ", ") for row in matrix])


WRITERS = {
    "deepvideomvs": deepvideomvs,
    "redwood": redwood,
    "tum": tum,
    "7scenes": sevenscenes,
    "scannet": scannet,
    "replica": replica,
    "nerfstudio": nerfstudio,
    "hypersim": hypersim,
    "stray": stray,
}


@pytest.fixture(params=WRITERS)
def layout(request):
    return request.param


@pytest.fixture
def record(tmp_path):
    """record(layout, ...) writes a recording of the room and returns its folder."""

    def record(layout, **options):
        root = tmp_path / "my scäns" / layout
        WRITERS[layout](root, **options)
        return root

    return record


@pytest.fixture
def shows_room():
    """Assert that frames are these shots of the room: their poses, its walls and their paint."""

    def shows_room(frames, shots=range(6), coverage=0.95, color_error=0.012):
        np.testing.assert_allclose(frames.cameras.cam_to_world, [pose(n) for n in shots], atol=1e-5)
        valid = (frames.depth > 0).numpy()
        assert valid.mean() > coverage
        points = frames.cameras.unproject(frames.depth).numpy()[valid]
        assert np.quantile(np.abs(np.concatenate([points - LOW, points - HIGH], 1)).min(1), 0.8) < 0.002
        errors = np.abs(frames.color.permute(0, 2, 3, 1).numpy()[valid] - paint(points))
        assert errors.mean() < color_error

    return shows_room


@pytest.fixture
def lens_rays():
    return pixel_rays(LENS, SIZE)
