import json
import subprocess
import sys

import numpy as np
import pytest
import trimesh
from PIL import Image
from typer.testing import CliRunner

import pyvox
from pyvox import reconstruct
from pyvox.cli import build_app
from pyvox.data.rooms import generate_scan


@pytest.fixture(autouse=True)
def _short_flight(monkeypatch):
    monkeypatch.setattr(reconstruct, "FLIGHT_FRAMES", 2)


def save_scan(folder, count, seed=900_002):
    frames = generate_scan(seed, count, (48, 60), path="orbit", speed=0.05)
    for part in ("images", "depth"):
        (folder / part).mkdir(parents=True)
    for index, depth in enumerate(frames.cameras.to_planar_depth(frames.depth)):
        color = frames.color[index].permute(1, 2, 0).mul(255).round().byte().numpy()
        Image.fromarray(color).save(folder / "images" / f"{index:05}.png")
        Image.fromarray((1000 * depth).round().numpy().astype(np.uint16)).save(
            folder / "depth" / f"{index:05}.png"
        )
    np.savetxt(folder / "poses.txt", frames.cameras.cam_to_world.flatten(1))
    np.savetxt(folder / "K.txt", frames.cameras.intrinsics[0])
    return folder


def run(*words):
    result = CliRunner().invoke(build_app(), list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_a_scan_becomes_a_scene_surfaces_scores_and_a_report(tmp_path):
    scan, out = save_scan(tmp_path / "<b>scan", 17), tmp_path / "out"
    assert "2 held-out views" in run("reconstruct", scan, "--out", out, "--size", "48x60")
    results = json.loads((out / "results.json").read_text())
    assert results["held_out"] == [7, 15]
    assert results["model"]["absrel"] < results["constant"]["absrel"] / 2
    assert results["model"]["psnr"] > results["constant"]["psnr"]
    assert pyvox.Scene.load(out / "scene.safetensors").frames_added == 17
    assert len(trimesh.load(out / "mesh.ply").faces) > 1000
    assert len(trimesh.load(out / "points.ply").vertices) > 1000
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;scan" in page
    assert "<b>scan" not in page


def test_held_out_frames_do_not_reach_the_scored_scene(tmp_path):
    frames = generate_scan(900_002, 9, (32, 40), path="orbit", speed=0.05)
    frames.depth[7] *= 0.5
    results = reconstruct.reconstruct(frames, tmp_path)
    assert [results[method]["absrel"] for method in ("model", "baseline")] == pytest.approx([1, 1], abs=0.1)


@pytest.mark.parametrize(("count", "held"), [(1, []), (2, [1]), (5, [2])])
def test_short_scans(tmp_path, count, held):
    results = reconstruct.reconstruct(generate_scan(900_002, count, (32, 40)), tmp_path)
    assert results["held_out"] == held
    assert (results["model"]["absrel"] is None) == (not held)


def test_a_broken_scan_ends_with_one_message(tmp_path):
    image = save_scan(tmp_path / "scan", 3) / "depth" / "00001.png"
    image.write_bytes(image.read_bytes()[:200])
    command = [sys.executable, "-m", "pyvox", "reconstruct", tmp_path / "scan", "--out", tmp_path / "out"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "00001.png" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_real_scan(sample_data, tmp_path):
    results = reconstruct.reconstruct(pyvox.read(sample_data / "hololens_dining", (128, 160)), tmp_path)
    assert results["model"]["absrel"] < results["baseline"]["absrel"] < results["constant"]["absrel"] / 2
    assert results["model"]["psnr"] > results["baseline"]["psnr"]


def test_info():
    assert f"instruction set: {pyvox.native.instruction_set()}" in run("info")
