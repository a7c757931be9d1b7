"""One plan of the lifted model (imagine 36 × 12 steps, score them, choose): closed form against stepping.

The stepped model advances all 36 candidates together, and both sides share the scoring.
"""

from functools import partial

import numpy as np

from pyvox.studies.world_model.planner import best_plan, imagination
from pyvox.studies.world_model.protocol import Config, Trial


def test_plan(compare):
    config = Config()
    trial = Trial(config, 0)
    model, state = trial.lifted(), trial.test.states[0, 0]
    plans = config.shooting.draw(np.random.default_rng(0))
    in_closed_form = model.closed_form(config.shooting.horizon, config.craft.cost_readout)
    closed_form = partial(best_plan, in_closed_form, state, plans)
    stepping = partial(best_plan, imagination(model.rollout_by_steps, config.craft), state, plans)
    assert closed_form() == stepping()
    compare("world-model plan 36×12", {"pyvox": closed_form, "stepping": stepping}, floor=10)
