import enum
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pytest

from pyvox.config import from_dict, read_config, require_positive, write_config
from pyvox.errors import InputError


class Mode(enum.Enum):
    FAST = "fast"
    EXACT = "exact"


@dataclass(frozen=True)
class Inner:
    steps: int = 10
    rate: float = 0.1

    def __post_init__(self):
        require_positive(self, "steps")


@dataclass(frozen=True)
class Outer:
    name: str = "run"
    shuffle: bool = True
    size: tuple[int, int] = (128, 160)
    seeds: tuple[int, ...] = (0,)
    bounds: Literal["prior", "measured"] = "prior"
    mode: Mode = Mode.FAST
    folder: Path | None = None
    weights: dict[str, float] = field(default_factory=dict)
    stages: tuple[Inner, ...] = ()
    inner: Inner = Inner(steps=99)


def read(tmp_path, content, base=Outer):
    path = tmp_path / "config.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_config(path, base)


def test_every_kind_of_field_survives_a_round_trip(tmp_path):
    config = Outer(
        name='a "b"\\\n\x7f é 🙂',
        shuffle=False,
        seeds=(),
        bounds="measured",
        mode=Mode.EXACT,
        folder=Path("a b/c"),
        weights={"odd key.": float("inf"), "small": 1e-9},
        stages=(Inner(1), Inner(2, 3.0)),
    )
    write_config(tmp_path / "config.toml", config)
    assert read_config(tmp_path / "config.toml", Outer) == config


def test_only_the_keys_given_change(tmp_path):
    assert read(tmp_path, "inner.rate = 2").inner == Inner(99, 2.0)
    preset = Outer(name="preset", inner=Inner(5))
    assert read(tmp_path, "[inner]\nrate = 2", preset) == Outer(name="preset", inner=Inner(5, 2.0))


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    assert read(tmp_path, '\ufeffname = "é"\r\n[inner]\r\nsteps = 3\r\n') == Outer(name="é", inner=Inner(3))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[inner]\nstep = 1", "unknown key 'inner.step'; did you mean 'steps'"),
        ("inner.steps = 1.5", "'inner.steps' must be a whole number, not 1.5"),
        ("inner.steps = true", "must be a whole number, not true"),
        ('inner.rate = "0,1"', 'must be a number, not "0,1"'),
        ("inner.rate = nan", "must be a number, not nan"),
        ("inner.steps = 0", r"in \[inner\], steps must be above 0"),
        ("inner = 3", "'inner' must be a table"),
        ("shuffle = 1", "must be true or false"),
        ("size = [1]", "must be a list of 2 values"),
        ('seeds = [1, "2"]', r"'seeds\[1\]' must be a whole number"),
        ('bounds = "tight"', 'must be one of "prior", "measured"'),
        ("folder = 3", "must be a path"),
        ("name = run", "not valid TOML.*line 1"),
        ('name = "é"'.encode("utf-16"), "not UTF-8"),
    ],
)
def test_mistakes_are_named(tmp_path, content, message):
    with pytest.raises(InputError, match=f"config.toml.*{message}"):
        read(tmp_path, content)


def test_a_required_key_must_be_given():
    @dataclass(frozen=True)
    class Required:
        steps: int

    with pytest.raises(InputError, match="'steps' is missing"):
        from_dict({}, Required)
