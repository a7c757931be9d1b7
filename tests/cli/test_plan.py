import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from pyvox.cli.plan import plan
from pyvox.errors import InputError


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command on nine frames along a line, in the DeepVideoMVS layout."""
    monkeypatch.chdir(tmp_path)
    poses = np.tile(np.eye(4), (9, 1, 1))
    poses[:, 0, 3] = np.arange(9) / 4
    for folder, image in (
        ("images", np.zeros((12, 16, 3), np.uint8)),
        ("depth", np.full((12, 16), 2000, np.uint16)),
    ):
        (tmp_path / "scan" / folder).mkdir(parents=True)
        for number in range(9):
            Image.fromarray(image).save(f"scan/{folder}/{number:05d}.png")
    np.savetxt("scan/poses.txt", poses.reshape(9, 16))
    np.savetxt("scan/K.txt", [[16, 0, 7.5], [0, 16, 5.5], [0, 0, 1]])
    app = typer.Typer()
    app.command()(plan)
    return lambda options: CliRunner().invoke(app, ["scan", *options.split()], catch_exceptions=False).stdout


def test_it_lists_the_frames_and_keeps_earlier_drawings(run, tmp_path):
    assert [line.split()[0] for line in run("--budget 3").splitlines()] == ["frame", "0", "8", "4"]
    assert run("--budget 1 --measured 8 --rule greedy_coverage").splitlines()[1].startswith("0\t")
    assert (tmp_path / "plan.png").read_bytes() != (tmp_path / "plan-2.png").read_bytes()


def test_an_unknown_kind_of_drawing_is_refused(run):
    with pytest.raises(InputError, match="--out"):
        run("--budget 1 --out scan/poses.txt")
