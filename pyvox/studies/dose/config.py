"""The study's settings and presets."""

from dataclasses import dataclass

from pyvox.config import require_positive
from pyvox.errors import InputError
from pyvox.studies.dose.arms import Arm, all_arms

MAX_TOKENS = 256


@dataclass(frozen=True)
class Config:
    seeds: tuple[int, ...] = (0, 1, 2)
    dose: float = 0.2  # of the registered arms, as a share of each batch's sentences
    curve: tuple[float, ...] = (0.05, 0.1, 0.2)
    width: int = 48
    sentences: int = 40  # in a batch, before replay
    base_steps: int = 2000
    base_learning_rate: float = 5e-3
    arm_steps: int = 1000
    arm_learning_rate: float = 1e-3
    curve_points: int = 10  # validations during each run
    generated_pairs: int = 40_000  # unused with --data
    max_tokens: int = 16  # a pair with a longer side is left out
    words: int = 2000  # in each side's vocabulary
    held_out: int = 1000  # sources for validation, and as many for the test

    def __post_init__(self) -> None:
        require_positive(self, *(name for name in vars(self) if name not in ("seeds", "curve")))
        if not self.seeds or len(set(self.seeds)) < len(self.seeds):
            raise InputError(f"seeds must be one or more different numbers, not {list(self.seeds)}")
        for dose in (self.dose, *self.curve):
            if not 0 < dose <= 1:
                raise InputError(f"a dose is a share above 0 and at most 1 (0.2 is 20%), not {dose}")
        if self.max_tokens > MAX_TOKENS:
            raise InputError(f"max_tokens must be at most {MAX_TOKENS}, not {self.max_tokens}")

    @property
    def doses(self) -> list[float]:
        return sorted({self.dose, *self.curve})

    @property
    def arms(self) -> list[Arm]:
        return all_arms(self.dose, self.curve)


PRESETS = {
    "smoke": Config(
        seeds=(0,), width=16, sentences=20, base_steps=20, arm_steps=6, curve_points=2, generated_pairs=400
    ),
    "laptop": Config(),
    "full": Config(
        seeds=tuple(range(10)),
        width=256,
        sentences=120,
        base_steps=20_000,
        base_learning_rate=1e-3,
        arm_steps=6054,
        arm_learning_rate=2e-4,
        curve_points=20,
        generated_pairs=400_000,
        max_tokens=32,
        words=16_000,
        held_out=4000,
    ),
}
