import numpy as np
import pytest
import torch

import pyvox
from pyvox.data.datasets import GeneratedRooms
from pyvox.data.episodes import make_episodes
from pyvox.evaluate.sealing import SealError, Vault
from pyvox.evaluate.states import (
    CONTROLS,
    Answers,
    per_scene,
    seal_states,
    stack,
    state_correlation,
    validation_errors,
)
from pyvox.model.state import SceneState
from pyvox.model.volume import measured_volume

ROOMS = GeneratedRooms(3, size=(24, 30))
EPISODES = make_episodes(ROOMS)


def carve(frames, volume=None):
    """A state with real geometry: solid wherever no view saw free space."""
    volume = volume or measured_volume(frames, 24)
    free = pyvox.depth_cue(frames.depth, frames.cameras, volume.centers, 0.05)[:, 1].view(24, 24, 24)
    solid = (free < 0.2) & ((volume.centers - frames.cameras.centers[0]).norm(dim=1) > 1).view(24, 24, 24)
    return SceneState(torch.where(solid, 10.0, -10.0), torch.zeros(3, 24, 24, 24), volume)


def test_the_vault_refuses_everything_out_of_turn():
    vault, episode, state = Vault(ROOMS, EPISODES), EPISODES[0], torch.zeros(3)
    for frame in (episode.queries[0], episode.queries[0] - 16):
        with pytest.raises(SealError, match="not an input"):
            vault.inputs(episode, [0, frame])
    with pytest.raises(SealError, match="seal the states"):
        vault.open()
    vault.seal("a", state)
    with pytest.raises(SealError, match="already sealed"):
        vault.seal("a", state)
    with pytest.raises(SealError, match="cannot be read"):
        vault.queries(episode)
    vault.open()
    assert len(vault.queries(episode)) == 2
    with pytest.raises(SealError, match="have been opened"):
        vault.seal("b", state)
    vault.verify()
    state += 1
    with pytest.raises(SealError, match="has changed"):
        vault.verify()


def test_no_query_is_loaded_while_states_are_built(monkeypatch):
    loaded, load = [], ROOMS.load
    monkeypatch.setattr(ROOMS, "load", lambda name, frames: loaded.extend(frames) or load(name, frames))
    monkeypatch.setattr(ROOMS, "truth", None)
    seal_states(Vault(ROOMS, EPISODES), "carved", carve, EPISODES)
    assert loaded and not set(loaded) & set(EPISODES[0].queries)


def test_controls_damage_real_geometry():
    vault = Vault(ROOMS, EPISODES)
    seal_states(vault, "carved", carve, EPISODES)
    vault.open()
    scores = stack(Answers(vault, episode).score_states(vault, "carved")[0] for episode in EPISODES)
    assert {tuple(each.shape) for each in scores.values()} == {(3, 2, 2)}
    for control in CONTROLS[1:]:
        assert scores[control].mean() > scores["absrel"].mean() + 0.03, control
    assert not torch.equal(scores["anchor"], scores["absrel"])
    assert scores["OBS2PLUS"].nanmean() < scores["OBS0"].nanmean()
    assert validation_errors(carve, ROOMS, EPISODES)["absrel"] == pytest.approx(
        scores["absrel"].mean().item()
    )
    correlation = state_correlation(vault, "carved", EPISODES)
    assert correlation["same scene"] > correlation["different scenes"]


def test_a_single_scene_has_no_wrong_scene():
    vault = Vault(ROOMS, EPISODES[:1])
    seal_states(vault, "carved", carve, EPISODES[:1])
    vault.open()
    assert Answers(vault, EPISODES[0]).score_states(vault, "carved")[0]["wrong scene"].isnan().all()


def test_scenes_weigh_the_same_however_many_episodes_they_have():
    scores = [[[1.0, 3.0]], [[7.0, np.nan]], [[4.0, 4.0]]]
    assert per_scene(scores, [EPISODES[1], EPISODES[0], EPISODES[1]]).tolist() == [3, 7]
