"""Training the base model or one arm, and scoring the result."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pyvox.evaluate.statistics import bootstrap
from pyvox.studies.dose import metrics
from pyvox.studies.dose.arms import Arm, batch_loss
from pyvox.studies.dose.config import Config
from pyvox.studies.dose.corpus import Corpus
from pyvox.studies.dose.model import TreeHeap
from pyvox.train.loop import Optimization, derive_seed, fit, seeded

SAMPLES = 6

Record = dict[str, Any]


def train(
    config: Config,
    corpus: Corpus,
    arm: Arm,
    seed: int,
    start: dict[str, Tensor] | None,
    folder: Path,
    device: torch.device,
) -> tuple[dict[str, Tensor], Record]:
    """Continue `arm` from the weights `start`, or train the base model if there are none.

    The batches depend on the seed and the step alone, so every arm meets the same data in the same order.
    """
    with seeded(derive_seed(seed, "weights")):
        model = TreeHeap(len(corpus.source_words), len(corpus.target_words), corpus.depth, config.width)
    if start is None:
        phase, steps, rate = "base", config.base_steps, config.base_learning_rate
    else:
        phase, steps, rate = "arms", config.arm_steps, config.arm_learning_rate
        model.load_state_dict(start)
    model.to(device)
    validation = corpus.validation.to(device)
    first_point = {"step": 0, **metrics.compare_views(model, validation)}

    def loss(step: int, _sample: int) -> dict[str, Tensor]:
        batch = corpus.train[torch.randint(len(corpus.train), (config.sentences,))]
        return batch_loss(model, *arm.compose(batch.to(device), step))

    history = fit(
        model,
        loss,
        Optimization(steps, rate, "cosine", warmup=steps // 20, seed=derive_seed(seed, phase)),
        folder=folder,
        checkpoint_every=250,
        identity=asdict(arm),
        evaluate=lambda _: metrics.compare_views(model, validation),
        evaluate_at={steps * point // config.curve_points for point in range(1, config.curve_points)},
        label=f"seed {seed}, {'base' if start is None else arm.label}",
    )
    doses = {
        name: round(sum(row[name] for row in history.log)) for name in ("butterfly_tokens", "identity_tokens")
    }
    record = {"steps": history.step, **doses, **_score(model, corpus, seed, device)}
    return model.state_dict(), record | {"curve": [first_point, *history.evaluations]}


def _score(model: TreeHeap, corpus: Corpus, seed: int, device: torch.device) -> Record:
    test = corpus.test.to(device)
    damages = metrics.damages(model, test, derive_seed(seed, "shuffle"))
    return {
        **metrics.compare_views(model, test),
        "exact": metrics.exact_share(model, test),
        **{name: asdict(bootstrap(damage.cpu().numpy())) for name, damage in damages.items()},
        "translations": {
            view: list(map(corpus.target_words.decode, metrics.translate(model, test[:SAMPLES], identity)))
            for view, identity in (("butterfly", False), ("identity", True))
        },
    }
