import pytest
import torch

import pyvox
from pyvox.errors import InputError
from pyvox.planning import RULES
from pyvox.planning.rules import CONTEXT_RULES, DEPTHLESS_RULES


@pytest.fixture
def depthless(scan):
    return pyvox.Frames(scan.color, None, scan.cameras)


@pytest.mark.parametrize("name", RULES)
def test_every_rule_names_new_frames(scan, depthless, name):
    chosen = pyvox.choose_frames(scan, 3, name, measured=[0, 7])
    assert len(set(chosen) & (set(range(len(scan))) - {0, 7})) == 3
    if RULES[name] in DEPTHLESS_RULES:
        assert pyvox.choose_frames(depthless, 3, name, measured=[0, 7]) == chosen
    else:
        with pytest.raises(InputError, match="needs depth"):
            pyvox.choose_frames(depthless, 3, name, measured=[0, 7])
    if RULES[name] in CONTEXT_RULES:
        with pytest.raises(InputError, match="at least one"):
            pyvox.choose_frames(scan, 3, name)
    else:
        assert len(set(pyvox.choose_frames(scan, 3, name))) == 3


def test_a_sensor_is_asked_once_for_each_chosen_frame(scan, depthless):
    asked = []
    chosen = pyvox.choose_frames(
        depthless, 4, "greedy_photometric", measure=lambda frame: asked.append(frame) or scan.depth[frame]
    )
    assert chosen == asked == pyvox.choose_frames(scan, 4, "greedy_photometric")


def test_a_rule_is_one_function(scan):
    def brightest(env):
        for _ in range(env.budget):
            env.request_best(env.color.mean((1, 2, 3)))

    expected = scan.color[4:].mean((1, 2, 3)).topk(2).indices + 4
    assert pyvox.choose_frames(scan, 2, brightest, candidates=range(4, 16)) == expected.tolist()


def test_a_straight_path_is_halved_again_and_again():
    poses = torch.eye(4).repeat(1025, 1, 1)
    poses[:, 0, 3] = torch.arange(1025)
    frames = pyvox.Frames(torch.zeros(1025, 3, 2, 2), None, pyvox.Cameras(torch.eye(3), poses, (2, 2)))
    assert pyvox.choose_frames(frames, 5) == [0, 1024, 512, 256, 768]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"budget": 0}, "from 1 to the 16"),
        ({"budget": 16, "measured": [1]}, "from 1 to the 15"),
        ({"rule": "best"}, "the rules are uniform"),
        ({"measured": [16]}, "numbered 0 to 15"),
        ({"measured": [2], "candidates": [2, 3]}, "measured already"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_options_are_named(scan, options, message):
    with pytest.raises(InputError, match=message):
        pyvox.choose_frames(scan, **{"budget": 1, **options})
