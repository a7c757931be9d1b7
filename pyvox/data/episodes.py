"""Episodes: which frames of a scene are warm-up, stream, context, candidate and held-out query."""

import zlib
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pyvox.data.datasets import Dataset
from pyvox.errors import InputError

Indices = tuple[int, ...]


@dataclass(frozen=True)
class EpisodeConfig:
    """The shape of an episode. The defaults give a 16-frame window with queries 13 and 15.

    Attributes:
        warmup: frames that build the first state and fix its bounds.
        stream: frames that then arrive one by one.
        queries: held-out frames. Each brings one spare frame into the window.
        context: frames in each of the two contexts, the shared anchor included.
        stride: distance between the window's frames in the scan.
        placement: queries lie "after" the stream, or at seeded places "between" the frames after warm-up.
        far_queries: further held-out frames, beyond the window.
        far_gap: window steps from the window's last frame to the first far query.
    """

    warmup: int = 4
    stream: int = 8
    queries: int = 2
    context: int = 3
    stride: int = 1
    placement: Literal["after", "between"] = "after"
    far_queries: int = 0
    far_gap: int = 8

    def __post_init__(self) -> None:
        least = dict.fromkeys(("warmup", "queries", "context", "stride", "far_gap"), 1)
        for name, low in (least | {"stream": 0, "far_queries": 0}).items():
            value = getattr(self, name)
            if type(value) is not int or value < low:
                raise InputError(f"episode {name} must be a whole number of at least {low}, got {value!r}")
        if self.placement not in ("after", "between"):
            raise InputError(f'episode placement must be "after" or "between", got {self.placement!r}')
        if 2 * self.context - 1 > self.warmup + self.stream:
            raise InputError(
                f"two contexts of {self.context} frames that share only the anchor need "
                f"{2 * self.context - 1} frames, but warm-up and stream hold {self.warmup + self.stream}"
            )

    @property
    def window(self) -> int:
        """Frames in the window, far queries excluded."""
        return self.warmup + self.stream + 2 * self.queries

    @property
    def span(self) -> int:
        """The fewest frames that a scan needs for one episode."""
        beyond = self.far_gap + 2 * (self.far_queries - 1) if self.far_queries else 0
        return (self.window - 1 + beyond) * self.stride + 1


@dataclass(frozen=True)
class Episode:
    """Frame numbers of one scene, by role, each in capture order. Load them with `dataset.load`.

    A window has two readings that share their queries: warm-up then stream; and two contexts, with
    every other frame that is not a query as a candidate.
    """

    scene: str
    warmup: Indices
    stream: Indices
    queries: Indices
    context_a: Indices
    context_b: Indices
    candidates: Indices
    far_queries: Indices = ()

    def __post_init__(self) -> None:
        roles = (self.observed, self.queries, *self.contexts, self.candidates, self.far_queries)
        if any(list(role) != sorted(set(role)) or min(role, default=0) < 0 for role in roles):
            raise InputError(f"{self.scene}: each role must list distinct frames in capture order")
        if not (self.warmup and self.queries):
            raise InputError(f"{self.scene}: an episode needs warm-up and query frames")
        first, second = map(set, self.contexts)
        if first & second != {self.anchor} or len(first) != len(second):
            raise InputError(f"{self.scene}: the contexts must be of one size and share only the anchor")
        if (first | second) & set(self.candidates):
            raise InputError(f"{self.scene}: a context frame is also a candidate")
        if {*self.queries, *self.far_queries} & {*self.observed, *first, *second, *self.candidates}:
            raise InputError(f"{self.scene}: a query frame is also an input")

    @property
    def anchor(self) -> int:
        """The first frame, whose camera defines the state's coordinates."""
        return self.warmup[0]

    @property
    def observed(self) -> Indices:
        """Warm-up, then stream."""
        return self.warmup + self.stream

    @property
    def contexts(self) -> tuple[Indices, Indices]:
        return self.context_a, self.context_b

    @property
    def frames(self) -> Indices:
        """Every frame that has a role."""
        contexts = self.context_a + self.context_b
        return tuple(sorted({*self.observed, *contexts, *self.candidates, *self.queries, *self.far_queries}))


def make_episode(
    scene: str, length: int, config: EpisodeConfig | None = None, *, start: int = 0, seed: int = 0
) -> Episode:
    """The episode whose anchor is frame `start` of a scene with `length` frames."""
    config = config or EpisodeConfig()
    if not 0 <= start <= length - config.span:
        raise InputError(
            f"{scene} has {length} frames, but an episode from frame {start} needs {config.span} "
            f"at stride {config.stride}; shorten the episode or its stride"
        )
    rng = np.random.default_rng([seed, zlib.crc32(scene.encode(errors="surrogatepass")), start])
    window = range(start, start + config.window * config.stride, config.stride)
    if config.placement == "after":
        queries = list(window[config.warmup + config.stream + 1 :: 2])
        observed = list(window[: config.warmup + config.stream])
    else:
        held = np.sort(rng.choice(window[config.warmup :], 2 * config.queries, replace=False)).tolist()
        queries = sorted(rng.choice(held, config.queries, replace=False).tolist())
        observed = [frame for frame in window if frame not in held]
    # One frame for each context from each stretch, so that both cover the whole path.
    stretches = np.array_split(observed[1:], config.context - 1) if config.context > 1 else []
    pairs = [rng.choice(stretch, 2, replace=False).tolist() for stretch in stretches]
    context_a, context_b = ((start, *(pair[side] for pair in pairs)) for side in (0, 1))
    far = [window[-1] + (config.far_gap + 2 * i) * config.stride for i in range(config.far_queries)]
    return Episode(
        scene=scene,
        warmup=tuple(observed[: config.warmup]),
        stream=tuple(observed[config.warmup :]),
        queries=tuple(queries),
        context_a=context_a,
        context_b=context_b,
        candidates=tuple(frame for frame in window if frame not in {*context_a, *context_b, *queries}),
        far_queries=tuple(far),
    )


def make_episodes(
    dataset: Dataset, config: EpisodeConfig | None = None, *, per_scene: int = 1, seed: int = 0
) -> list[Episode]:
    """Up to `per_scene` episodes from each scene, in windows that share no frame, spread along the scan."""
    config = config or EpisodeConfig()
    if per_scene < 1:
        raise InputError(f"per_scene must be at least 1, got {per_scene}")
    episodes = []
    for name in dataset.names:
        length = dataset.length(name)
        count = max(1, min(per_scene, length // config.span))
        margin = max(0, length // count - config.span) // 2
        for index in range(count):
            start = index * length // count + margin
            episodes.append(make_episode(name, length, config, start=start, seed=seed))
    return episodes


def sample_episode(dataset: Dataset, config: EpisodeConfig, rng: np.random.Generator) -> Episode:
    """A random scene, window and pair of contexts, for training."""
    name = dataset.names[rng.integers(len(dataset))]
    length = dataset.length(name)
    start = int(rng.integers(max(1, length - config.span + 1)))
    return make_episode(name, length, config, start=start, seed=int(rng.integers(2**31)))
