"""The study's models and presets."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from pyvox.config import require_positive
from pyvox.errors import InputError
from pyvox.model.losses import LossWeights
from pyvox.model.streaming import ACTIONS
from pyvox.model.writes import WriteConfig
from pyvox.studies.streaming import LAPTOP, SMOKE, StreamProtocol
from pyvox.train.unrolled import UnrolledRecipe

Track = Literal["depth", "colour", "rgb-only"]
TRACKS = {
    "depth": "colour and depth in, both supervised",
    "colour": "colour in, colour and depth supervised",
    "rgb-only": "colour in, colour alone supervised",
}
NO_WRITES, GRADIENT, RESIDUAL = "none", "gradient", "residual"
DIRECT_RULES = ("statistics", RESIDUAL)


class Arm(NamedTuple):
    track: str
    rule: str

    def __str__(self) -> str:
        return f"{self.track}-{self.rule}"


@dataclass(frozen=True)
class Config(StreamProtocol):
    tracks: tuple[Track, ...] = ("depth", "colour", "rgb-only")  # The first gives the answer.
    searched_tracks: tuple[Track, ...] = ("depth", "colour")  # for the searches and order diagnostics
    evaluations: int = 84  # in each search, the four fixed actions included
    permutations: int = 8
    gradient_rates: tuple[float, ...] = (0.03, 0.1, 0.3, 1.0, 3.0)  # Validation scenes pick from these
    gradient_steps: tuple[int, ...] = (1, 2, 4)  # and these.
    near: float = 0.3  # metres: the RGB-only track's bounds, which no depth may inform
    far: float = 6.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "permutations")
        if not self.tracks or len(set(self.tracks)) < len(self.tracks):
            raise InputError(f"tracks must list at least one track, each once; got {list(self.tracks)}")
        if not set(self.searched_tracks) <= set(self.tracks) - {"rgb-only"}:
            raise InputError("searched_tracks must be among tracks; searches read depth, so not rgb-only")
        if self.evaluations <= len(ACTIONS):
            raise InputError(f"evaluations must be above {len(ACTIONS)}, the number of fixed actions")
        if self.data.episode.queries < 2:
            raise InputError(
                "this study needs data.episode.queries ≥ 2, to choose on one and score on another"
            )
        if not self.gradient_candidates():
            raise InputError("gradient_rates and gradient_steps each need a value")
        self.recipes()

    def gradient_candidates(self) -> list[WriteConfig]:
        rates, steps = self.gradient_rates, sorted(self.gradient_steps)
        return [WriteConfig("gradient", rate=rate, steps=count) for count in steps for rate in rates]

    def recipes(self) -> dict[Arm, UnrolledRecipe]:
        """The arm without writes trains for as many steps as the others. Gradient steps run on its carrier."""
        recipes = {}
        for track in self.tracks:
            base = self.recipe(colour_only=track != "depth")
            if track == "rgb-only":
                carrier = replace(base.network.carrier, near=self.near, far=self.far)
                base = replace(
                    base, network=replace(base.network, carrier=carrier), loss=LossWeights(1, 0, 0)
                )
            recipes[Arm(track, NO_WRITES)] = replace(base, writes=False)
            for rule in ("statistics", "residual"):
                writes = replace(self.network.writes, rule=rule)
                recipes[Arm(track, rule)] = replace(base, network=replace(base.network, writes=writes))
        return recipes


PRESETS = {
    "smoke": Config(
        **SMOKE | {"data": replace(SMOKE["data"], episode=replace(SMOKE["data"].episode, queries=2))},
        searched_tracks=("depth",),
        evaluations=6,
        permutations=1,
        gradient_rates=(0.1,),
        gradient_steps=(1,),
    ),
    "laptop": Config(
        replace(LAPTOP["data"], scenes={"train": 256, "validation": 16, "test": 48}),
        replace(LAPTOP["optimization"], steps=4000),
        checkpoints=(600, 3000),
        unrolled=replace(LAPTOP["unrolled"], steps=800),
        **{key: LAPTOP[key] for key in ("rays", "seeds", "network")},
        searched_tracks=("depth",),
        evaluations=20,
        permutations=2,
        gradient_rates=(0.3, 1.0, 3.0),
        gradient_steps=(1, 3),
    ),
    "full": Config(),
}
