"""What only a real GPU can show, beyond the op tests."""

import pytest
import torch
from typer.testing import CliRunner

import pyvox
from pyvox.cli import build_app
from tests.ops import oracle

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_a_training_step_replays_in_a_cuda_graph():
    lifting = oracle.moved(oracle.lift_inputs(points=64), "cuda")
    rays = oracle.moved(oracle.render_inputs(), "cuda")
    gate, projection = torch.randn(5, device="cuda"), torch.eye(5, device="cuda")
    features = lifting["features"].requires_grad_()

    def gradient():
        stats = pyvox.lift(**lifting)
        mixed = stats.mean + stats.mean @ pyvox.write(
            stats.mean, stats.variance, gate, projection, stats.count > 1
        )
        grid = mixed.T.reshape(5, 4, 4, 4)
        out = pyvox.render(**rays | {"density": grid[0], "color": grid[1:]})
        return torch.autograd.grad(out.color.sum() + out.depth.sum(), features)[0]

    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        gradient()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        replayed = gradient()
    features.detach().normal_()
    graph.replay()
    assert oracle.relative_error(replayed, gradient()) < 1e-4


def test_offsets_past_32_bits():
    color = torch.zeros(3, 1024, 1024, 1024, dtype=torch.float16, device="cuda")
    color[-1, -1, -1, -1] = 1
    corner, ahead = torch.full((3,), 1023.6, device="cuda"), torch.ones(3, device="cuda")
    out = pyvox.render(color[0], color, [[0] * 3, [1024] * 3], corner, ahead)
    assert out.color.tolist() == pytest.approx([0, 0, out.opacity.item()], rel=1e-3)
    assert out.opacity > 0.3


def test_calibrate_runs_on_cuda(tmp_path):
    result = CliRunner().invoke(
        build_app(), ["calibrate", "--device", "cuda", "--out", str(tmp_path / "prices.json")]
    )
    assert result.exit_code == 0, result.exception


def test_commands_run_on_cuda(tmp_path):
    (tmp_path / "short.toml").write_text("[optimization]\nsteps = 3\n")
    for words in (["demo"], ["train", "--config", str(tmp_path / "short.toml")]):
        result = CliRunner().invoke(
            build_app(), [*words, "--device", "cuda", "--out", str(tmp_path / words[0])]
        )
        assert result.exit_code == 0, result.exception
