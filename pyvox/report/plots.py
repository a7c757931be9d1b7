"""The plots that reports share. Each returns a matplotlib Figure for `Section.plot`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from pyvox.evaluate.statistics import Gain, Interval

# Okabe and Ito's colour-blind-safe palette, with grey for its yellow.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#8a8f98")


def figure(rows: int = 1, columns: int = 1, size: tuple[float, float] = (7.5, 3.8)) -> tuple[Figure, Any]:
    """A figure and its axes in the reports' style, as `pyplot.subplots` gives them, for a custom plot."""
    result = Figure(figsize=size, layout="constrained")
    all_axes = result.subplots(rows, columns)
    for axes in result.axes:
        axes.set_prop_cycle(color=PALETTE * 3, linestyle=[s for s in ("-", "--", ":") for _ in PALETTE])
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e6e8ec", linewidth=0.8)
        axes.set_axisbelow(True)
    return result, all_axes


def literal(text: object) -> str:
    """Text that matplotlib shows as written, not as mathematics."""
    return str(text).replace("$", r"\$")


def intervals(rows: Mapping[str, Interval], label: str, *, reference: float | None = None) -> Figure:
    """A mean and interval per row. A `Gain` also shows each unit as a dot."""
    result, axes = _rows_figure(list(rows), label)
    for position, row in enumerate(rows.values()):
        if isinstance(row, Gain):
            heights = position + np.linspace(-0.22, 0.22, row.count + 2)[1:-1]
            axes.scatter(row.values, heights, s=12, color=PALETTE[-1], alpha=0.6, linewidths=0)
        axes.plot([row.low, row.high], [position] * 2, "-", color=PALETTE[0], linewidth=2.5)
        axes.plot(row.mean, position, "o", color=PALETTE[0], markeredgecolor="white", markersize=8)
    if reference is not None:
        axes.axvline(reference, color="#222222", linewidth=1)
    return result


def differences(gains: Mapping[str, Interval], label: str) -> Figure:
    """Paired differences with their intervals, against a line at 0."""
    return intervals(gains, label, reference=0.0)


def bars(values: Mapping[str, float], label: str, *, log: bool = False) -> Figure:
    result, axes = _rows_figure(list(values), label)
    drawn = axes.barh(range(len(values)), list(values.values()), height=0.6, color=PALETTE[0], log=log)
    axes.bar_label(drawn, fmt="{:.3g}", padding=3)
    axes.margins(x=0.12)
    return result


def curves(
    series: Mapping[str, tuple[ArrayLike, Any]],
    x_label: str,
    y_label: str,
    *,
    log_x: bool = False,
    log_y: bool = False,
) -> Figure:
    """A line per name, from (x, y). Where y is a list of `Interval`s, the line gets a band."""
    result, axes = figure()
    lines = []
    for x, y in series.values():
        banded = len(y) > 0 and isinstance(y[0], Interval)
        means = [point.mean for point in y] if banded else y
        (line,) = axes.plot(x, means, marker="o" if len(y) <= 20 else None, markersize=4)
        if banded:
            low, high = [point.low for point in y], [point.high for point in y]
            axes.fill_between(x, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
        lines.append(line)
    axes.set(xlabel=literal(x_label), ylabel=literal(y_label))
    axes.set(xscale="log" if log_x else "linear", yscale="log" if log_y else "linear")
    result.legend(lines, [literal(name) for name in series], loc="outside right upper", frameon=False)
    return result


def scatter(points: Mapping[str, tuple[ArrayLike, ArrayLike]], x_label: str, y_label: str) -> Figure:
    """A point, or a cloud of points, per name: a trade-off such as quality against cost."""
    result, axes = figure()
    markers = "osD^v"
    marks = [axes.plot(x, y, markers[i % len(markers)], ls="")[0] for i, (x, y) in enumerate(points.values())]
    axes.set(xlabel=literal(x_label), ylabel=literal(y_label))
    result.legend(marks, [literal(name) for name in points], loc="outside right upper", frameon=False)
    return result


def _rows_figure(names: list[str], label: str) -> tuple[Figure, Axes]:
    result, axes = figure(size=(7.5, 0.9 + 0.42 * len(names)))
    axes.set_yticks(range(len(names)), [literal(name) for name in names])
    axes.set(xlabel=literal(label), ylim=(len(names) - 0.5, -0.5))
    axes.grid(visible=False, axis="y")
    return result, axes
