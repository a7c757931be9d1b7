import dataclasses
import itertools

import numpy as np
import pytest

from pyvox.data.datasets import GeneratedRooms
from pyvox.data.episodes import EpisodeConfig, make_episode, make_episodes, sample_episode
from pyvox.errors import InputError


def random_config(rng):
    warmup, stream, queries, stride, far_queries, far_gap = rng.integers([1, 0, 1, 1, 0, 1], 7).tolist()
    context = int(rng.integers((warmup + stream + 1) // 2)) + 1
    placement = ("after", "between")[rng.integers(2)]
    return EpisodeConfig(warmup, stream, queries, context, stride, placement, far_queries, far_gap)


def test_the_default_episode():
    episode = make_episode("hall", 16)
    assert (episode.warmup, episode.stream, episode.queries) == ((0, 1, 2, 3), tuple(range(4, 12)), (13, 15))
    assert episode.frames == tuple(range(16))


def test_roles_keep_their_promises():
    rng = np.random.default_rng(0)
    for seed in range(300):
        config, start = random_config(rng), seed % 5
        episode = make_episode("hall", start + config.span, config, start=start, seed=seed)
        first, second = map(set, episode.contexts)
        assert first & second == {start}
        assert len(first) == len(second) == config.context
        for role in ("warmup", "stream", "queries", "far_queries"):
            assert len(getattr(episode, role)) == getattr(config, role)
        assert not {*episode.queries, *episode.far_queries} & {*episode.observed, *episode.candidates}
        assert all(a < b for a, b in itertools.pairwise(episode.observed + episode.far_queries))
        assert min(episode.queries) > max(episode.observed if config.placement == "after" else episode.warmup)
        assert episode.frames[-1] == start + config.span - 1
        assert all((frame - start) % config.stride == 0 for frame in episode.frames)
        with pytest.raises(InputError, match=f"hall has {config.span - 1} frames.* needs {config.span}"):
            make_episode("hall", config.span - 1, config)


def test_contexts_follow_the_seed():
    assert make_episode("hall", 16, seed=3) == make_episode("hall", 16, seed=3)
    assert len({make_episode("hall", 16, seed=seed).contexts for seed in range(20)}) > 15


@pytest.mark.parametrize("length", [16, 31, 32, 47, 50, 200])
def test_a_scenes_episodes_share_no_frame(length):
    episodes = make_episodes(GeneratedRooms(1, frames=length), per_scene=3)
    frames = [frame for episode in episodes for frame in episode.frames]
    assert len(episodes) == min(3, length // 16)
    assert len(frames) == len(set(frames))
    assert max(frames) < length


def test_sampling_reaches_every_scene_and_start():
    rng, rooms = np.random.default_rng(0), GeneratedRooms(2, frames=18)
    episodes = [sample_episode(rooms, EpisodeConfig(), rng) for _ in range(60)]
    assert {(e.scene, e.anchor) for e in episodes} == set(itertools.product(rooms, range(3)))


def test_a_short_scan_is_refused_by_name():
    rooms = GeneratedRooms(1, frames=15)
    with pytest.raises(InputError, match="room-000000 has 15 frames"):
        make_episodes(rooms)
    with pytest.raises(InputError, match="room-000000 has 15 frames"):
        sample_episode(rooms, EpisodeConfig(), np.random.default_rng(0))


@pytest.mark.parametrize(
    "options", [{"warmup": 0}, {"stream": -1}, {"stride": 1.5}, {"placement": "before"}, {"context": 7}]
)
def test_bad_configs_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        EpisodeConfig(**options)


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"queries": (11, 15)}, "also an input"),
        ({"stream": (5, 4)}, "capture order"),
        ({"stream": (4, 4)}, "distinct"),
        ({"context_a": (0, 1), "context_b": (0, 1)}, "only the anchor"),
        ({"candidates": (0,)}, "also a candidate"),
        ({"queries": ()}, "needs warm-up and query"),
    ],
)
def test_an_episode_that_leaks_cannot_be_made(roles, message):
    with pytest.raises(InputError, match=message):
        dataclasses.replace(make_episode("hall", 16), **roles)
