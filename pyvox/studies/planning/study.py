"""Running the planning study: tables, their hashes, then an analysis that reads nothing else."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pyvox.errors import InputError
from pyvox.planning import RULES, AuditError, Rule
from pyvox.planning.diagnostics import DIAGNOSTICS
from pyvox.planning.teacher import DepthModel
from pyvox.studies.planning.analysis import analyse
from pyvox.studies.planning.config import PRESETS, PlanningConfig
from pyvox.studies.planning.report import build_report, show_example
from pyvox.studies.planning.scenes import fit_constant, open_scenes
from pyvox.studies.planning.tables import COHORTS, Table, scene_tables
from pyvox.studies.runner import Outcome, Run, Study
from pyvox.studies.storage import fingerprint, load_unit, plain, save_unit


def make_study(rules: Mapping[str, Rule] = RULES, model: DepthModel | None = None) -> Study[PlanningConfig]:
    """The study of these rules. `model` predicts depth for the secondary backend, if there is to be one."""
    if not rules or set(rules) & set(DIAGNOSTICS):
        raise InputError(f"give at least one rule, and name none of them {', '.join(DIAGNOSTICS)}")

    def manifest(config: PlanningConfig, data: Path | None) -> dict[str, Any]:
        episodes = open_scenes(config, data).manifest.to_json()
        return {"rules": list(rules), "learned_backend": model is not None, **episodes}

    return Study("planning", PRESETS, partial(_conduct, rules, model), takes_data=True, manifest=manifest)


def _conduct(rules: Mapping[str, Rule], model: DepthModel | None, run: Run[PlanningConfig]) -> Outcome:
    config = run.config
    dataset, manifest, left_out = open_scenes(config, run.data)
    episodes = {episode.scene: episode for episode in manifest.episodes["test"]}
    constant = run.unit("constant", lambda: fit_constant(config))
    scenes = run.map(
        "scene", lambda name: scene_tables(dataset, episodes[name], config, constant, rules, model), episodes
    )
    for name, scene in zip(episodes, scenes, strict=True):
        if not scene["main"]:
            left_out[name] = "has a query frame with no depth"
    if not any(scene["main"] for scene in scenes):
        raise InputError("no scene can be scored: each has a query frame with no depth")

    folder = run.folder("tables")
    hashes = run.unit("tables", lambda: _save_tables(folder, scenes))
    tables = _load_tables(folder, hashes)
    cohorts, again = (
        {name: analyse(each, config) for name, each in read.items()}
        for read in (tables, _load_tables(folder, hashes))
    )
    if json.dumps(plain(cohorts)) != json.dumps(plain(again)):
        raise AuditError("two analyses of the same tables differ")

    report, first = build_report(cohorts, config), tables["main"][0]
    show_example(
        report.section("An example"), dataset, episodes[first["scene"]], first, cohorts["main"], constant
    )
    # The far cohort shares its choices with the main one.
    reads = sum(
        table["choices"]["audited_reads"] for name in ("main", "gap") for table in tables.get(name, [])
    )
    section = report.section("Integrity")
    section.text(
        f"The rules' {reads:,} reads passed the audit, as did the teacher's. In every episode, the per-frame "
        "z-buffers equalled one plain reprojection bit for bit. The analysis gave the same bytes twice.",
        *(f"Left out: {name} {why}." for name, why in left_out.items()),
    )
    section.table(
        ["Raw table", "SHA-256"], [[f"tables/{name}.safetensors", sha] for name, sha in hashes.items()]
    )
    results = {"verdict": report.verdict, "cohorts": cohorts, "constant": constant, "left_out": left_out}
    return Outcome(results | {"table_sha256": hashes, "audited_reads": reads}, report)


def _save_tables(folder: Path, scenes: list[dict[str, list[Table]]]) -> dict[str, str]:
    hashes = {}
    for cohort in COHORTS:
        if tables := [table for scene in scenes for table in scene[cohort]]:
            save_unit(path := folder / f"{cohort}.safetensors", tables)
            hashes[cohort] = fingerprint(path, folder)
    return hashes


def _load_tables(folder: Path, hashes: Mapping[str, str]) -> dict[str, list[Table]]:
    paths = {cohort: folder / f"{cohort}.safetensors" for cohort in hashes}
    for cohort, path in paths.items():
        if not path.is_file() or fingerprint(path, folder) != hashes[cohort]:
            record = folder.parent / "units" / "tables"
            raise InputError(f"{path} is missing or has changed; delete {record} to write it again")
    return {cohort: load_unit(path) for cohort, path in paths.items()}
