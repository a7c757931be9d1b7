"""One plan of the lifted model (imagine 36 × 12 steps, score them, choose): closed form against stepping."""

from functools import partial

import numpy as np

from pyvox.studies.world_model.planner import best_plan
from pyvox.studies.world_model.protocol import Config, Trial


def test_plan(compare):
    config = Config()
    trial = Trial(config, 0)
    model, state = trial.lifted(), trial.test.states[0, 0]
    plans = config.shooting.draw(np.random.default_rng(0))
    closed_form, stepping = (
        partial(best_plan, rollout, config.craft, state, plans)
        for rollout in (model.rollout, model.rollout_by_steps)
    )
    assert closed_form() == stepping()
    compare("world-model plan 36×12", {"pyvox": closed_form, "stepping": stepping}, floor=10)
