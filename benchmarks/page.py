"""Draws the chart and the tables of docs/benchmarks.md from the recorded results: `python -m benchmarks.page`."""

import json
from pathlib import Path

from pyvox.files import atomic_path, write_text
from pyvox.report import plots

RESULTS = Path(__file__).parent / "results"
DOCS = Path(__file__).parents[1] / "docs"
MARKER = "<!-- What follows is written by benchmarks/page.py. -->\n"
SUITES = {"ops": "Ops", "peers": "Peers", "fill": "fill"}  # Any other suite goes under "Above the ops".


def describe(timing):
    seconds, peak = timing["seconds"], timing["peak_bytes"]
    time = f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"
    return time if peak is None or peak < 1e6 else f"{time}, {peak / 1e6:,.0f} MB"


def floors(row):
    """A floor is one number, against the fastest baseline, or a number for each baseline by name."""
    if not isinstance(row["floor"], dict):
        return f"{row['floor']}×{' MISSED' * (row['ratio'] < row['floor'])}" if row["floor"] else ""
    ratios = {label: t["seconds"] / row["timings"]["pyvox"]["seconds"] for label, t in row["timings"].items()}
    return "; ".join(
        f"{label} {ratios[label]:.1f}× of {floor}×{' MISSED' * (ratios[label] < floor)}"
        for label, floor in row["floor"].items()
    )


def cells(row):
    """Case, ratio, floor, pyvox and the others."""
    ours = row["timings"]["pyvox"]
    others = "; ".join(f"{label} {describe(t)}" for label, t in row["timings"].items() if label != "pyvox")
    traffic = f", {row['least_bytes'] / ours['seconds'] / 1e9:.1f} GB/s" if row["least_bytes"] else ""
    return [
        row["name"],
        f"{row['ratio']:.1f}×" if row["ratio"] else "",
        floors(row),
        describe(ours) + traffic,
        others,
    ]


def tables(record):
    lines = [f"\n## {record['machine']}; torch {record['torch']}"]
    for title in (*SUITES.values(), "Above the ops"):
        rows = [row for row in record["rows"] if SUITES.get(row["suite"], "Above the ops") == title]
        if rows:
            lines += [
                f"\n### {title}\n",
                "| Case | Ratio | Floor | pyvox | Others |",
                "|---|--:|--:|---|---|",
            ]
            lines += [f"| {' | '.join(cells(row))} |" for row in rows]
    return "\n".join(lines) + "\n"


def chart(record):
    ratios = {row["name"]: row["ratio"] for row in record["rows"] if row["suite"] == "ops" and row["ratio"]}
    names = [name for name in ratios if "backward" not in name]
    figure, axes = plots.figure(size=(9, 1.2 + 0.34 * len(names)))
    for shift, suffix, label in ((-0.2, "", "forward"), (0.2, ", with backward", "with backward")):
        shown = {i + shift: ratios[name + suffix] for i, name in enumerate(names) if name + suffix in ratios}
        axes.bar_label(
            axes.barh(list(shown), list(shown.values()), 0.38, label=label), fmt="{:.1f}×", padding=2, size=7
        )
    axes.set_yticks(range(len(names)), names, size=8)
    axes.set(
        xscale="log",
        xlim=(1, None),
        ylim=(len(names) - 0.5, -0.5),
        xlabel="Times as fast as eager or compiled torch",
    )
    axes.margins(x=0.1)
    axes.grid(visible=False, axis="y")
    axes.set_title(record["machine"], size=9)
    axes.legend(frameon=False, loc="lower right")
    return figure


def main():
    records = [json.loads(path.read_text(encoding="utf-8")) for path in sorted(RESULTS.glob("*.json"))]
    page = DOCS / "benchmarks.md"
    write_text(
        page, page.read_text(encoding="utf-8").split(MARKER)[0] + MARKER + "".join(map(tables, records))
    )
    with atomic_path(DOCS / "images" / "benchmarks.png") as path:
        chart(max(records, key=lambda record: len(record["rows"]))).savefig(path, dpi=110)


if __name__ == "__main__":
    main()
