"""Writes the README's table and chart from a run."""

from __future__ import annotations

import re
from pathlib import Path

from benchmarks.common.figures import markdown_table
from benchmarks.common.rig import ROOT
from benchmarks.interference import chart, figures
from benchmarks.interference.modes import HEADLINE, LABELS, NO_GATE
from benchmarks.interference.results import Results
from benchmarks.interference.workloads import LONG_LAUNCH
from jupyter_gpushare.model.errors import UsageError

CHART = "docs/images/interference.svg"
SECTION = re.compile(r"(<!-- interference:.*?-->\n).*?(<!-- end of interference -->)", re.DOTALL)
HEADINGS = ["", "Median slowdown of the cell", "p95", "Worst pair's median", "Training's kept throughput"]


def update(results: Results, root: Path = ROOT) -> None:
    readme, text = root / "README.md", section(results)
    updated, count = SECTION.subn(lambda old: f"{old[1]}{text}\n{old[2]}", readme.read_text(encoding="utf-8"))
    if not count:
        raise UsageError(f"{readme} lacks the comments that mark the place of the table.")
    (root / CHART).write_text(chart.draw(results), encoding="utf-8")
    readme.write_text(updated, encoding="utf-8")


def section(results: Results) -> str:
    if HEADLINE not in results.modes:
        raise UsageError(f"The README needs the mode {HEADLINE}, which this run lacks.")
    if "workloads" in results.machine:
        raise UsageError("The README needs a run of the real workloads, and this one had stand-ins.")
    names = {pair.name for pair in results.pairs(HEADLINE)}
    rows = []
    for mode in (mode for mode in LABELS if mode in results.modes):
        pairs = results.pairs(mode)
        if unmatched := names ^ {pair.name for pair in pairs}:
            raise UsageError(
                f"Only one of {mode} and {HEADLINE} has {min(unmatched)}. Merge a run that adds it."
            )
        means, worst = figures.geometric_means(pairs), max(pair.median_slowdown for pair in pairs)
        values = means.median_slowdown, means.p95_slowdown, worst, means.kept
        rows.append([LABELS[mode], *(f"{value:.2f}" for value in values)])
    notes = ["The cells keep the GPU about a quarter of the time, and training pauses for that."]
    if NO_GATE in results.shared:
        plain = figures.geometric_means(results.pairs(HEADLINE, against_no_gate=True))
        notes.append(
            "Each kernel is compared with itself alone. Against a kernel without gpushare, "
            f"a noisier comparison, gpushare's median is {plain.median_slowdown:.2f}."
        )
    if rested := results.rested(HEADLINE):
        notes.append(f"The worst slowdown of a cell after a rest was {max(rested.values()):.2f}.")
    for pair in results.beside(HEADLINE, LONG_LAUNCH.name):
        launch = 1000 / results.backgrounds_alone[LONG_LAUNCH.name].steps_per_second
        notes.append(
            f"One launch cannot be cut: beside launches of {launch:.0f} ms "
            f"the median is {pair.median_slowdown:.2f}."
        )
    return "\n\n".join(
        [
            f"Short cells beside training, on one {results.machine['GPU']}; "
            f"geometric means over {len(names)} pairs:",
            markdown_table(HEADINGS, rows),
            f"![Each pair's slowdown, and the throughput that training kept]({CHART})",
            "\n".join(notes),
        ]
    )
