"""The planning study's report."""

from collections.abc import Mapping

import numpy as np
import torch

from pyvox.data.datasets import Dataset
from pyvox.data.episodes import Episode
from pyvox.evaluate.metrics import true_depth
from pyvox.evaluate.statistics import MIN_UNITS, Verdict
from pyvox.planning import Pool, Teacher
from pyvox.planning.diagnostics import DIAGNOSTICS, best_subset
from pyvox.planning.scoring import METRICS
from pyvox.planning.teacher import members
from pyvox.report import Picture, Report, Section, plots
from pyvox.report.document import format_cell
from pyvox.studies.planning.analysis import Cohort
from pyvox.studies.planning.config import PlanningConfig
from pyvox.studies.planning.tables import Table

_TITLES = {"main": "All candidates", "gap": "No candidates beside a query", "far": "Far queries"}
_COLUMNS = (
    "NEAR",
    "FAR",
    "Coverage",
    "Coverage of FAR",
    "Learned backend, ALL",
    "Learned, NEAR",
    "Learned, FAR",
)


def build_report(cohorts: Mapping[str, Cohort], config: PlanningConfig) -> Report:
    main = cohorts["main"]
    passing = [budget for budget, result in main.budgets.items() if result.headroom]
    shown = (passing or list(main.budgets))[0]
    if len(main.scenes) < MIN_UNITS:
        answer = f"No verdict: that needs {MIN_UNITS} scenes, and this run has {len(main.scenes)}."
    elif passing:
        answer = f"Yes: there is headroom at a budget of {' and '.join(map(str, passing))}."
    else:
        answer = f"No: at none of the budgets {', '.join(map(str, main.budgets))} was headroom established."
    result = main.budgets[shown]
    report = Report(
        "Measurement planning",
        "Could a better choice of the frames whose depth is measured beat the best simple rule?",
        answer,
        f"At a budget of {shown}, AbsRel of {result.best_rule} minus that of the cross-query oracle: "
        f"{result.cross_query_over_best_rule.gain:.4f}.",
        Verdict.SUPPORTED if passing else Verdict.NOT_ESTABLISHED,
    )
    for name, cohort in cohorts.items():
        section = report.section(f"{_TITLES[name]} ({len(cohort.scenes)} scenes)")
        section.text(
            "The oracle picks the subset that is best on the queries it is scored on. The cross-query oracle "
            "picks on the other query. Headroom needs the latter to beat the best rule through the gate, and "
            f"that rule to leave at least {config.least_headroom_share:.0%} of the oracle's gain unclaimed."
            if name == "main"
            else "A secondary cohort, with no say in the verdict."
        )
        _headroom(section, cohort)
        if name == "main":
            _methods(report.section("Every rule and diagnostic"), cohort)
            _questions(report.section("What makes a frame useful"), cohort)
    return report


def _headroom(section: Section, cohort: Cohort) -> None:
    no_depth, results = cohort.curves["oracle"]["all"][0], cohort.budgets
    section.table(
        [
            "Budget",
            "No extra depth",
            "Best rule",
            "Its AbsRel",
            "Cross-query oracle",
            "Oracle",
            "Unclaimed share",
            "Headroom",
        ],
        [
            [budget, no_depth, at.best_rule]
            + [at.errors[method].mean for method in (at.best_rule, "cross_query_oracle", "oracle")]
            + [at.headroom_shares[at.best_rule], at.headroom]
            for budget, at in results.items()
        ],
        "AbsRel over ALL; lower is better. The best rule is picked on these scenes, which favours it.",
    )
    gains = {f"budget {budget}": at.cross_query_over_best_rule.gain for budget, at in results.items()}
    section.gains(gains, "Best rule − cross-query oracle")
    methods = [*dict.fromkeys(at.best_rule for at in results.values()), *DIAGNOSTICS]
    curves = {method: cohort.curves[method]["all"] for method in methods}
    series = {method: (range(len(curve)), curve) for method, curve in curves.items()}
    section.plot(plots.curves(series, "Frames measured", "AbsRel over ALL"), "The budget curve.")


def _methods(section: Section, cohort: Cohort) -> None:
    columns = {
        metric: column
        for metric, column in zip(METRICS[1:], _COLUMNS, strict=True)
        if not np.isnan(cohort.curves["oracle"][metric][0])
    }
    section.text(
        "The learned backend takes the pixels over 8 from any measured hit from the scene model."
        if "learned_all" in columns
        else "No scene model was given, so the learned backend was not run."
    )
    for budget, at in cohort.budgets.items():
        rows = [
            [method + " *" * (method in DIAGNOSTICS), error, at.headroom_shares.get(method)]
            + [cohort.curves[method][metric][budget] for metric in columns]
            for method, error in sorted(at.errors.items(), key=lambda item: item[1].mean)
        ]
        header = [f"Budget {budget}", "ALL", "Unclaimed share", *columns.values()]
        section.table(header, rows, "* sees the queries or every subset, and cannot be deployed.")


def _questions(section: Section, cohort: Cohort) -> None:
    utility, oracle = cohort.utility, cohort.curves["oracle"]["all"]
    strongest = max(utility.predictors, key=lambda name: utility.predictors[name].mean_absolute_spearman or 0)

    def listed(values: list[float]) -> str:
        return ", ".join(format_cell(value) for value in values)

    distances, closest = [], []
    for budget, at in cohort.budgets.items():
        own, cross = at.oracle_over_best_rule.gain, at.cross_query_over_best_rule.gain
        distances.append(
            f"Budget {budget}: {own:.4f} from the oracle, {cross:.4f} from the cross-query oracle."
        )
        closest.append(
            f"Budget {budget}: {at.best_rule} leaves {format_cell(at.headroom_shares[at.best_rule])}."
        )
    worthwhile = any(at.headroom for at in cohort.budgets.values())
    answers = {
        "Q1. What does the best single frame bring?": f"AbsRel goes from {oracle[0]:.4f} to {oracle[1]:.4f}.",
        "Q2. Do returns diminish?": "Each further frame gains the oracle "
        f"{listed(cohort.oracle_increments[:4])}, and a random choice {listed(utility.marginal[:4])}.",
        "Q3. How far is the best rule from the oracles?": " ".join(distances),
        "Q4. Does the best frame depend on the scene?": f"{'Yes' if utility.scene_dependent else 'No'}: the "
        f"commonest position has a share of {format_cell(utility.modal_share)}. "
        f"Episodes by position: {', '.join(map(str, utility.best_positions))}.",
        "Q5. What share of the oracle's gain do the rules leave?": " ".join(closest),
        "Q6. Is utility predictable?": f"The strongest feature is {strongest}: "
        f"{utility.predictors[strongest].strength}.",
        "Q7. Are some frames much uncovered, but of little use?": f"{utility.uncovered_but_useless} "
        f"of {utility.candidates}, by thirds within an episode. Chance gives a ninth.",
        "Q8. Are some well covered, but useful?": f"{utility.covered_but_useful} of {utility.candidates}.",
        "Q9. Does utility follow the coverage gained in the queries?": "The mean Spearman is "
        f"{format_cell(utility.query_coverage.mean_spearman)}.",
        "Q10, Q11. Is a learned predictor of utility worth training?": "Yes, since there is headroom."
        if worthwhile
        else "Not on this evidence, since no headroom was established.",
    }
    section.text(*(f"{question} {answer}" for question, answer in answers.items()))
    section.table(
        ["Feature", "Episodes", "Mean Spearman", "Mean |Spearman|", "Picks the best frame", "Strength"],
        [[name, *vars(predictor).values()] for name, predictor in utility.predictors.items()],
        "Against the utility of a first frame. With nine candidates, noise has a mean |Spearman| near 0.29.",
    )


def show_example(
    section: Section, dataset: Dataset, episode: Episode, table: Table, cohort: Cohort, constant: float
) -> None:
    """The first query of `table`, which is of the episode's first context, at the least budget."""
    budget = min(cohort.budgets)
    rule = cohort.budgets[budget].best_rule
    context, candidates = (
        dataset.load(episode.scene, part) for part in (episode.context_a, episode.candidates)
    )
    query = dataset.truth(episode.scene, episode.queries[:1])
    teacher, truth = Teacher(Pool(context, candidates), query, constant), true_depth(query)[0]
    oracle = best_subset(table["scores"][..., 0].mean(1, dtype=np.float64), budget)
    rows = {"Truth": {"Seen": Picture.color(query.color[0]), "Depth": Picture.depth(truth)}}
    for name, subset in (
        ("No extra depth", 0),
        (rule, table["choices"]["subsets"][rule][budget]),
        ("oracle", oracle),
    ):
        depth, added = teacher.predict(subset)[0], [str(episode.candidates[i]) for i in members(subset)]
        error = ((depth - truth).abs() / truth).where(truth > 0, torch.nan)
        rows[name] = {
            "Seen": Picture.depth(
                teacher.zbuffer(subset)[0], f"with frame {', '.join(added)}" if added else ""
            ),
            "Depth": Picture.depth(depth),
            "Error": Picture.error(error, f"AbsRel {table['scores'][subset, 0, 0]:.4f}"),
        }
    section.pictures(
        rows, f"The first scene, {episode.scene}, from query frame {episode.queries[0]}: hits, then filled."
    )
