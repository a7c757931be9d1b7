from types import SimpleNamespace

import pytest

from pyvox.data.episodes import make_episode
from pyvox.data.rooms import generate_scan
from pyvox.planning import Pool


@pytest.fixture(scope="session")
def scan():
    return generate_scan(5, frames=32, size=(36, 44))[::2]


@pytest.fixture(scope="session")
def parts(scan):
    episode = make_episode("room", len(scan))
    context, candidates, queries = (
        scan[part] for part in (episode.context_a, episode.candidates, episode.queries)
    )
    return SimpleNamespace(
        context=context, candidates=candidates, queries=queries, positions=episode.candidates
    )


@pytest.fixture
def pool(parts):
    return Pool(parts.context, parts.candidates, parts.positions)
