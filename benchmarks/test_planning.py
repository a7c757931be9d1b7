"""One planning episode: 512 subsets × 2 queries at 128×160, and all ten rules at every budget."""

import pytest
import torch

import pyvox
from benchmarks import classical_planning
from pyvox.data.episodes import EpisodeConfig, make_episode
from pyvox.data.rooms import generate_scan
from pyvox.planning import RULES, Pool, Teacher
from pyvox.studies.planning.config import PlanningConfig
from pyvox.studies.planning.tables import choose_all


@pytest.fixture
def one_core():
    """SciPy's solver has one thread, so pyvox gets one too."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("scan", ["generated room", "hololens_sofa", "redwood_livingroom1"])
def test_episode(compare, one_core, request, scan):
    if scan == "generated room":
        frames = generate_scan(0, frames=16, size=(128, 160), speed=PlanningConfig.speed)
    else:
        frames = pyvox.read(request.getfixturevalue("sample_data") / scan, size=(128, 160), stop=16)
    episode = make_episode(scan, 16, EpisodeConfig(placement="between"))
    frames = pyvox.Frames(frames.color, frames.depth, frames.cameras, "ray")
    context, candidates, queries = (
        frames[part] for part in (episode.context_a, episode.candidates, episode.queries)
    )

    def ours():
        pool = Pool(context, candidates, episode.candidates)
        return choose_all(pool, RULES), Teacher(pool, queries, 2.0).score_subsets()

    def theirs():
        choices = classical_planning.choose(context, candidates, episode.candidates, (0,))
        return choices, classical_planning.score_subsets(context, candidates, queries, 2.0)

    compare(f"planning episode, {scan}", {"pyvox": ours, "numpy + scipy": theirs}, floor=10)
