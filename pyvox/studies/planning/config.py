from dataclasses import dataclass, field

from pyvox.data.datasets import ReaderOptions
from pyvox.data.episodes import EpisodeConfig
from pyvox.errors import InputError
from pyvox.planning.teacher import MOST_CANDIDATES


@dataclass(frozen=True)
class PlanningConfig:
    rooms: int = 83
    first_room: int = 820_000
    training_rooms: int = 8  # Rooms from 0 on, which give the constant for a view with no hit.
    # Metres a frame in the rooms. At a video's pace the context covers the queries, and no choice matters.
    speed: float = 0.5
    size: tuple[int, int] = (128, 160)
    reader: ReaderOptions = field(default_factory=ReaderOptions)  # For scans.
    # Queries at fixed places would make the best frame a fixed one too, which a rule could simply name.
    episode: EpisodeConfig = field(default_factory=lambda: EpisodeConfig(placement="between", far_queries=2))
    budgets: tuple[int, ...] = (1, 2, 4)  # Where the verdict is taken.
    gap: int = 3  # Window steps from every query, in the gap cohort.
    least_headroom_share: float = 0.2
    protected: tuple[str, ...] = ()  # Scenes of a held-out set: the study refuses data that contains one.
    episode_seed: int = 0
    rule_seed: int = 20261006
    bootstrap_seed: int = 20260928

    def __post_init__(self) -> None:
        if not 2 <= self.candidates <= MOST_CANDIDATES:
            raise InputError(
                f"the episode must leave 2 to {MOST_CANDIDATES} candidates, not {self.candidates}"
            )
        if not self.budgets or not all(1 <= budget < self.candidates for budget in self.budgets):
            raise InputError(f"budgets must be from 1 to {self.candidates - 1}, got {list(self.budgets)}")
        if self.episode.queries < 2 or self.episode.far_queries == 1:
            raise InputError("the cross-query oracle needs 2 or more queries, and 0, 2 or more far queries")
        if not 1 <= self.training_rooms <= self.first_room:
            raise InputError(
                "training_rooms must be from 1 to first_room, so that no test room is among them"
            )
        if min(self.episode_seed, self.rule_seed, self.bootstrap_seed, self.gap) < 0 or min(self.size) < 1:
            raise InputError("the seeds and the gap must not be negative, and the size must be positive")

    @property
    def candidates(self) -> int:
        return self.episode.window - self.episode.queries - (2 * self.episode.context - 1)


PRESETS = {
    "smoke": PlanningConfig(rooms=2, training_rooms=1, size=(24, 32)),
    "laptop": PlanningConfig(),
    "full": PlanningConfig(rooms=500, training_rooms=64),
}
