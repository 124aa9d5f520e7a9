"""Renders results as Markdown."""

from __future__ import annotations

import statistics

from benchmarks.common.figures import markdown_table, percentile
from benchmarks.interference import figures, targets
from benchmarks.interference.figures import Means, Pair
from benchmarks.interference.modes import MODES
from benchmarks.interference.results import Results
from benchmarks.interference.workloads import LONG_LAUNCH

FIGURE_HEADINGS = ["Median slowdown", "p95 slowdown", "Background kept", "Kept / time left"]


def render(results: Results) -> str:
    judged = [mode for mode in results.modes if mode in MODES and MODES[mode].gated]
    sections = [
        *preamble(results),
        *_comparisons(results),
        *_apart(results),
        *_groups(results),
        *(_targets(mode, results) for mode in judged),
    ]
    return "\n\n".join(sections)


def preamble(results: Results) -> list[str]:
    return [
        ", ".join(f"{name}: {value}" for name, value in results.machine.items()),
        *(f"{mode}: skipped. {reason}" for mode, reason in results.skipped.items()),
        *(f"{mode}: FAILED. {reason}" for mode, reason in results.failed.items()),
        *_baselines(results),
    ]


def _baselines(results: Results) -> list[str]:
    foregrounds = [
        [
            name,
            mode,
            f"{statistics.median(cells) * 1000:.1f}",
            f"{percentile(cells, 95) / statistics.median(cells):.2f}",
            str(len(cells)),
        ]
        for mode in results.shared
        for name, cells in results.cells_alone(mode).items()
    ]
    backgrounds = [
        [name, mode, f"{figures.steps_per_second(run.step_times, run.lead_in):.2f}"]
        for mode, runs in results.shared.items()
        for name, run in runs.items()
        if run.lead_in
    ]
    return [
        markdown_table(
            ["Foreground alone", "Mode", "Median (ms)", "p95 / median", "Cells"], sorted(foregrounds)
        ),
        markdown_table(["Background alone", "Mode", "Steps per second"], sorted(backgrounds)),
    ]


def _apart(results: Results) -> list[str]:
    rested = [
        [mode, name, f"{slowdown:.2f}"]
        for mode in results.shared
        for name, slowdown in results.rested(mode).items()
    ]
    limit = [
        [mode, pair.name, *_figures(pair), str(pair.samples)]
        for mode in results.shared
        for pair in results.beside(mode, LONG_LAUNCH.name)
    ]
    tables = [
        (["After a rest", "Pair", "Slowdown of one cell"], rested),
        (["One launch cannot be cut (not in the means)", "Pair", *FIGURE_HEADINGS, "Cells"], limit),
    ]
    return [markdown_table(headings, rows) for headings, rows in tables if rows]


def _comparisons(results: Results) -> list[str]:
    if not results.modes:
        return []
    pairs = [
        [
            mode,
            pair.name,
            *_figures(pair),
            f"{pair.busy_share:.2f}",
            str(pair.samples),
        ]
        for mode in results.modes
        for pair in results.pairs(mode)
    ]
    means = [[mode, *_figures(figures.geometric_means(results.pairs(mode)))] for mode in results.modes]
    return [
        markdown_table(["Mode", "Pair", *FIGURE_HEADINGS, "Foreground busy", "Cells"], pairs),
        markdown_table(["Geometric means", *FIGURE_HEADINGS], means),
    ]


def _groups(results: Results) -> list[str]:
    foregrounds, backgrounds = [], []
    for mode, run in results.groups.items():
        shares, busy = (
            results.group_shares(mode),
            figures.common_window(list(run.windows.values())).busy_share,
        )
        kept = sum(shares.values())
        each = ", ".join(f"{name} {share:.2f}" for name, share in shares.items())
        backgrounds.append([mode, each, f"{kept:.2f}", f"{busy:.2f}", f"{kept / (1 - busy):.2f}"])
        for name, window in run.windows.items():
            pair = figures.compare(name, "group", window, results.foregrounds_alone[name], kept)
            foregrounds.append([mode, name, *_figures(pair)[:2], str(pair.samples)])
    if not foregrounds:
        return []
    return [
        markdown_table(["In a group", "Foreground", *FIGURE_HEADINGS[:2], "Cells"], foregrounds),
        markdown_table(
            ["In a group", "Each kept", "In all", "A foreground busy", "Kept / time left"], backgrounds
        ),
    ]


def _targets(mode: str, results: Results) -> str:
    rows = [
        [
            each.figure,
            "n/a" if each.value is None else f"{each.value:.3f}",
            f"at {'least' if each.is_floor else 'most'} {each.limit:.2f}",
            each.outcome,
            each.where,
        ]
        for each in targets.judge_mode(results, mode)
    ]
    title = f"{mode}, tolerance {MODES[mode].tolerance:g}"
    return markdown_table([title, "Measured", "Target", "Outcome", "Where"], rows)


def _figures(row: Pair | Means) -> list[str]:
    return [f"{value:.2f}" for value in (row.median_slowdown, row.p95_slowdown, row.kept, row.kept_of_left)]
