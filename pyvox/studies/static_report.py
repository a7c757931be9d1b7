"""The tables and pictures that the static studies' reports share. `shown` maps a method to its label."""

from collections.abc import Mapping

import torch
from torch import Tensor

from pyvox.evaluate.statistics import Gain, Interval
from pyvox.report import Picture, Section

METRICS = {
    "absrel": "AbsRel",
    "rmse": "RMSE (m)",
    "delta": "δ<1.25",
    "normal_error": "Normals (°)",
    "chamfer": "Chamfer (m)",
    "f_score": "F-score",
    "psnr": "PSNR (dB)",
    "opacity": "Opacity",
    "out_of_bounds": "Out of bounds",
    "failure_rate": "Failures",
}
AGREEMENT = {"disagreement": "Dis", "common_error": "Err", "common_share": "Share seen by both"}
GAIN = "Gain in AbsRel"

Views = Mapping[str, Mapping[str, Tensor]]


def show_gains(section: Section, gains: Mapping[str, Gain | None], caption: str = "") -> None:
    section.gains({name: gain for name, gain in gains.items() if gain is not None}, GAIN, caption)


def show_means(
    section: Section,
    summary: Mapping[str, Mapping[str, Interval | None]],
    shown: Mapping[str, str],
    columns: Mapping[str, str],
    caption: str = "",
) -> None:
    rows = [[label, *(mean_of(summary[name].get(key)) for key in columns)] for name, label in shown.items()]
    section.table(["Method", *columns.values()], rows, caption)


def show_depths(section: Section, views: Views, shown: Mapping[str, str]) -> None:
    rows = {}
    for row, view in views.items():
        truth = view["truth"]
        rows[row] = {"Query": Picture.color(view["color"]), "True depth": Picture.depth(truth)}
        for name, label in shown.items():
            error = torch.where(truth > 0, (view[name] - truth).abs() / truth, torch.nan).nanmean()
            rows[row][label] = Picture.depth(view[name], f"AbsRel {error:.3f}")
    section.pictures(rows, "The first test episodes, from the first context and seed.")


def mean_of(interval: Interval | None) -> float | None:
    return None if interval is None else interval.mean
