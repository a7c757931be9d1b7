"""The one study runner: a frozen protocol, resumable units of work, `results.json` and `report.html`.

A study is a module or package in `pyvox.studies` that exposes `STUDY`:

    def conduct(run: Run[Config]) -> Outcome:
        weights = run.map("train", lambda seed: train(run.config, seed, run.device), run.config.seeds)
        scores = run.map("score", lambda scene: score(weights, scene), range(run.config.scenes))
        gain = paired_gain([s["baseline"] for s in scores], [s["model"] for s in scores])
        report = Report("Title", "The question?", "The answer.", f"Gain: {gain:.3f}", gain.verdict())
        return Outcome({"gain": gain, "verdict": gain.verdict()}, report)

    STUDY = Study("a-b", {"smoke": Config(...), "laptop": Config(), "full": Config(...)}, conduct)

Put all slow work in `run.map` or `run.unit`: the rest of `conduct` runs again on every resume and on
every rank. In a test: `results = run_study(STUDY, "smoke", tmp_path)`.
"""

import hashlib
import os
import platform
import re
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from rich.console import Console

from pyvox.config import read_config, to_toml, write_config
from pyvox.errors import InputError
from pyvox.files import write_json
from pyvox.report import Report
from pyvox.studies.ranks import Ranks, choose_device
from pyvox.studies.storage import claim_folder, fingerprint, load_unit, plain, save_unit

FORMAT_VERSION = 1

Config = TypeVar("Config")
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Outcome:
    """`results` may hold dataclasses, tensors and arrays; NaN is written as null."""

    results: Mapping[str, Any]
    report: Report


@dataclass(frozen=True)
class Study(Generic[Config]):
    name: str
    presets: Mapping[str, Config]  # "smoke", "laptop" and "full", each a frozen dataclass.
    conduct: Callable[["Run[Config]"], Outcome]
    takes_data: bool = False  # Whether --data is allowed.
    # Facts to freeze in the manifest, such as the list of scenes, from (config, data). It runs before
    # anything is written, so it is also the place to refuse bad data.
    manifest: Callable[[Config, Path | None], Mapping[str, Any]] | None = None


class Run(Generic[Config]):
    """What a study sees while it runs: `config`, `preset`, `data`, `device`, `out`, and its units."""

    def __init__(
        self, config: Config, preset: str, out: Path, data: Path | None, device: torch.device, ranks: Ranks
    ) -> None:
        self.config, self.preset, self.out, self.data, self.device = config, preset, out, data, device
        self.is_main = ranks.rank == 0  # Only this rank may write files outside a unit.
        self._ranks = ranks
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

    def map(
        self,
        stage: str,
        work: Callable[[Item], Result],
        items: Iterable[Item],
        key: Callable[[Item], object] = str,
    ) -> list[Result]:
        """`[work(item) for item in items]`, cached on disk and shared among the ranks.

        `stage` and `key(item)` name a unit, and must be the same in every process. A result is any nest of
        dicts, lists, tuples, scalars, tensors (a `state_dict`, say) and NumPy arrays; tensors come back on
        the CPU. Torch's global generator is seeded from the name, so order and rank change nothing.
        """
        listed = list(items)
        names = [f"{_file_name(stage)}/{_file_name(str(key(item)))}" for item in listed]
        if len(set(names)) < len(names):
            raise ValueError(f"two units of '{stage}' have the same key")
        paths = [self.out / "units" / f"{name}.safetensors" for name in names]
        for number, (item, name, path) in enumerate(zip(listed, names, paths, strict=True), start=1):
            if not self._ranks.claim(name):
                continue
            if not path.exists():
                started = time.monotonic()
                with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
                    torch.manual_seed(zlib.crc32(name.encode()))
                    save_unit(path, work(item))
                self.log(f"{stage} {number}/{len(names)}: {key(item)} ({time.monotonic() - started:.1f} s)")
            self._ranks.finish(name)
        for name in names:
            self._ranks.wait(name)
        # Fresh results are read back too, so a resumed run sees exactly what an unbroken one does.
        return [load_unit(path) for path in paths]

    def unit(self, name: str, work: Callable[[], Result]) -> Result:
        """One cached unit of work; see `map`."""
        return self.map(name, lambda _: work(), ["done"])[0]

    def folder(self, *names: object) -> Path:
        """A folder in the run for a unit's own files, such as `run.folder("checkpoints", seed)`."""
        path = self.out.joinpath(*(_file_name(str(name)) for name in names))
        path.mkdir(parents=True, exist_ok=True)
        return path

    def log(self, message: str) -> None:
        self._console.print(f"[rank {self._ranks.rank}] {message}" if self._ranks.size > 1 else message)


def run_study(
    study: Study[Config],
    preset: str,
    out: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    config_file: str | os.PathLike[str] | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Run or resume a study in `out`, and return what `results.json` holds."""
    if preset not in study.presets:
        raise InputError(f"there is no preset '{preset}'; the presets are {', '.join(study.presets)}")
    config = study.presets[preset]
    if config_file is not None:
        config = read_config(config_file, config)
    if data is not None and not study.takes_data:
        raise InputError(f"the study '{study.name}' generates its own data and takes no --data")
    if data is not None and not Path(data).exists():
        raise InputError(f"--data {data} does not exist")
    ranks = Ranks()
    run = Run(config, preset, Path(out), None if data is None else Path(data), choose_device(device), ranks)
    with ExitStack() as stack:
        if run.is_main:
            manifest = _manifest(study, run)
            stack.enter_context(claim_folder(run.out, manifest))
            write_config(run.out / "config.toml", config)
            run.log(f"{study.name} ({preset}) on {run.device}, in {run.out}")
            ranks.finish("start")
        ranks.wait("start")
        outcome = study.conduct(run)
        report = outcome.report
        summary = {name: getattr(report, name) for name in ("question", "answer", "interval")}
        results = plain(
            {"format": FORMAT_VERSION, "study": study.name, "preset": preset, **summary, **outcome.results}
        )
        ranks.finish(f"rank {ranks.rank}")
        if run.is_main:
            for rank in range(ranks.size):
                ranks.wait(f"rank {rank}")
            _describe_run(report, manifest, config, changed=config != study.presets[preset])
            write_json(run.out / "results.json", results)
            report.write(run.out / "report.html")
            run.log("\n".join(["", *filter(None, summary.values()), f"Report: {run.out / 'report.html'}"]))
    return results


def _manifest(study: Study[Config], run: Run[Config]) -> dict[str, Any]:
    config = plain(run.config)
    versions = {name: version(name) for name in ("pyvox", "torch", "numpy", "scipy")}
    return {
        "format": FORMAT_VERSION,
        "study": study.name,
        "preset": run.preset,
        "config": config,
        "seeds": _seeds(config),
        "data": run.data and {"name": run.data.resolve().name, "sha256": fingerprint(run.data, run.out)},
        "contents": plain(study.manifest(run.config, run.data)) if study.manifest else {},
        "device": run.device.type,
        "versions": {"python": ".".join(platform.python_version_tuple()[:2]), **versions},
    }


def _seeds(config: dict[str, Any]) -> dict[str, Any]:
    """Every field whose name mentions a seed, by dotted path."""
    seeds: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, dict):
            seeds |= {f"{name}.{inner}": seed for inner, seed in _seeds(value).items()}
        elif "seed" in name:
            seeds[name] = value
    return seeds


def _describe_run(report: Report, manifest: dict[str, Any], config: object, changed: bool) -> None:
    if manifest["preset"] == "smoke":
        caveat = "The smoke preset only checks that the study runs. Its numbers are not evidence."
        report.notice = f"{caveat} {report.notice}".strip()
    section = report.section("This run")
    preset = manifest["preset"] + (", changed by --config" if changed else "")
    data = manifest["data"]["name"] if manifest["data"] else "generated"
    section.table(
        ["Study", "Preset", "Data", "Device", *manifest["versions"]],
        [[manifest["study"], preset, data, manifest["device"], *manifest["versions"].values()]],
    )
    section.code(to_toml(config))


def _file_name(name: str) -> str:
    """A name that is safe in a path, and distinct for distinct names even where case is ignored."""
    safe = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")[:80]
    return (
        safe if name and safe == name else f"{safe}.{hashlib.sha256(ascii(name).encode()).hexdigest()[:10]}"
    )
