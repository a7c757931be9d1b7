"""How the refiner is trained: some frames of a window must predict the depth of the others."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyvox.config import require_positive
from pyvox.data.episodes import Episode
from pyvox.data.frames import Frames
from pyvox.data.rooms import SensorModel
from pyvox.errors import InputError
from pyvox.evaluate.metrics import masked_mean, true_depth
from pyvox.model.completion.clues import Clues, Surroundings, working_size
from pyvox.model.completion.refiner import Refiner, RefinerConfig
from pyvox.model.keyframes import make_keyframes
from pyvox.train.data import Data
from pyvox.train.job import Job
from pyvox.train.loop import derive_seed

LEAST_TRUTH = 0.05  # A view with a smaller share of valid depth is not learned from.


# A new model's first steps train its coarse stage alone. Until that beats the fill, the stage after it would
# learn to ignore it, and its softmax can saturate for good.
COARSE_STEPS = 150


class Example(NamedTuple):
    """Views in half precision, stacked."""

    clues: Clues
    truth: Tensor  # [B,1,H,W] depth, in the clues' unit


@dataclass(frozen=True)
class RefinerRecipe:
    network: RefinerConfig = field(default_factory=RefinerConfig)
    views: int = 4  # per step
    cache_gigabytes: float = 10.0  # A view takes 0.6 MB. What does not fit is made again at each use.

    def __post_init__(self) -> None:
        require_positive(self, "views")

    def prepare(self, data: Data, device: torch.device, weights: Path | None = None) -> Job:
        refiner = Refiner(self.network) if weights is None else Refiner.load(weights)
        pool = ExamplePool(data, self.cache_gigabytes * 1e9)
        return self.job(refiner.to(device), pool, device, COARSE_STEPS if weights is None else 0)

    def job(
        self, refiner: Refiner, pool: "ExamplePool", device: torch.device, coarse_steps: int = COARSE_STEPS
    ) -> Job:
        def loss(step: int, sample: int) -> dict[str, Tensor]:
            batch = _stack([_flipped(pool.draw()) for _ in range(self.views)], device)
            return refiner_loss(refiner, batch, coarse_only=step < coarse_steps)

        def validate(step: int) -> dict[str, float]:
            examples = [
                example for episode in pool.data.episodes("validation") for example in pool.of(episode)
            ]
            if not examples:
                raise InputError("the validation scenes have too little depth to score")
            errors = [refiner_loss(refiner, _stack([example], device)) for example in examples]
            absrel, baseline = (
                float(sum(e[name] for e in errors)) / len(errors) for name in ("absrel", "fill")
            )
            # No score, so the last weights are kept: a few views of unseen space would decide any selection.
            return {"absrel": absrel, "absrel of the fill": baseline}

        return Job(refiner, loss, validate, refiner.save)


def refiner_loss(refiner: Refiner, example: Example, coarse_only: bool = False) -> dict[str, Tensor]:
    valid = example.truth > 0
    inverse = torch.where(valid, 1 / example.truth, 0)

    def absrel(log_depth: Tensor) -> Tensor:
        return masked_mean((log_depth.exp() * inverse - 1).abs(), valid)

    fine, coarse = map(absrel, refiner(example.clues))
    fill = absrel(example.clues.filled)
    # Easy views count for more than their error, as they do in a ratio to the baseline.
    weight = (fill + 0.02).rsqrt()
    loss = coarse if coarse_only else fine + 0.3 * coarse
    return {"loss": (weight * loss).mean(), "absrel": fine.mean(), "fill": fill.mean()}


def through_any_sensor(frames: Frames, rng: np.random.Generator) -> Frames:
    """Exact frames as one of many sensors would give them, or now and then as they are."""
    seed = int(rng.integers(2**31))
    if rng.random() < 0.8:
        frames = SensorModel.random(seed).apply(frames, seed)
    if rng.random() < 0.4:  # Depth that was registered to another camera is full of pinholes.
        depth = true_depth(frames)
        kept = torch.from_numpy(rng.random(depth.shape, np.float32) > rng.uniform(0, 0.25))
        frames = Frames(frames.color, depth * kept, frames.cameras, "ray")
    return frames


def window_examples(window: Frames, rng: np.random.Generator) -> list[Example]:
    """Views from a sparse context and from a dense one, mostly beyond the context's last frame."""
    size, count = working_size(window.size), len(window)
    window = window if window.size == size else window.resized(size)
    truth = true_depth(window)
    examples = []
    for dense in (False, True):
        order = np.arange(count)[:: rng.choice([1, -1])]
        last = max(count - 1 - int(rng.integers(3, 8)), 0)
        views = int(rng.integers(5, 14) if dense else rng.choice([1, 2, 3, 3, 3, 4]))
        chosen = np.linspace(last, 0, min(views, last + 1))
        context = order[chosen.round().astype(int)].tolist()
        later, others = order[last + 1 :], np.setdiff1d(order, context)
        frames = window[context]
        if rng.random() < 0.1:  # As when the sensor is coarser than the view.
            frames = frames.resized((size[0] * 5 // 8, size[1] * 5 // 8))
        if not (keyframes := make_keyframes(frames)):
            continue
        surroundings = Surroundings(keyframes)
        for query in dict.fromkeys(map(int, (later[-1], rng.choice(later), rng.choice(others)))):
            if (truth[query] > 0).float().mean() >= LEAST_TRUTH:
                clues = Clues._make(part[None].half() for part in surroundings.clues(window.cameras[query]))
                examples.append(Example(clues, (truth[query][None, None] / surroundings.scale).half()))
    return examples


class ExamplePool:
    """Each episode's examples, which depend on the episode alone."""

    def __init__(self, data: Data, room: float) -> None:
        self.data, self.room = data, room
        source = data.dataset.describe()
        self.exact = source["source"] == "rooms" and source["sensor"] is None
        self.kept: dict[Episode, list[Example]] = {}

    def of(self, episode: Episode) -> list[Example]:
        if episode in self.kept:
            return self.kept[episode]
        rng = np.random.default_rng(derive_seed(episode.scene, episode.anchor))
        window = self.data.dataset.load(episode.scene, episode.frames)
        examples = window_examples(through_any_sensor(window, rng) if self.exact else window, rng)
        self.room -= sum(part.nbytes for example in examples for part in (*example.clues, example.truth))
        if self.room >= 0:
            self.kept[episode] = examples
        return examples

    def draw(self) -> Example:
        episodes = self.data.episodes("train")
        for _ in range(100):
            if examples := self.of(episodes[int(torch.randint(len(episodes), ()))]):
                return examples[int(torch.randint(len(examples), ()))]
        raise InputError("the training scenes have too little depth to learn from")


def _flipped(example: Example) -> Example:
    return example if torch.rand(()) < 0.5 else Example(example.clues.mirrored(), example.truth.flip(-1))


def _stack(examples: list[Example], device: torch.device) -> Example:
    *parts, truth = (
        torch.cat(column).to(device).float() for column in zip(*((*c, t) for c, t in examples), strict=True)
    )
    return Example(Clues(*parts), truth)
