"""The samples, the arithmetic and the report. No I/O and no clock."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from benchmarks.common.figures import markdown_table, percentile

NO_GATE, DETACHED, ALONE, BESIDE_HIGH = "no gate", "detached", "alone", "beside an idle high kernel"
BESIDE_IDLE = "beside an idle kernel"
ORDINARY, QUEUED = "an ordinary cell", "an uncontended %%gpushare cell"
PRELOADED = "a kernel's start"
LAUNCH_BOUND = "tiny-launches"
MOST_PERCENT = {ALONE: 1, BESIDE_HIGH: 3, BESIDE_IDLE: 3}
MOST_PERCENT_LAUNCH_BOUND = {ALONE: 3}
MOST_MILLISECONDS = {ORDINARY: 1, QUEUED: 3, PRELOADED: 50}

Variant = TypeVar("Variant")
Series = dict[str, list[float]]
"""Seconds by variant, one for each round."""


@dataclass
class Samples:
    machine: dict[str, str]
    steps: dict[str, Series] = field(default_factory=dict)
    """By workload."""
    cells: Series = field(default_factory=dict)
    starts: Series = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    @property
    def is_simulated(self) -> bool:
        return "simulated" in self.machine["GPU"].lower()


def in_turn(variants: Sequence[Variant], round_number: int) -> list[Variant]:
    """Forwards and then backwards, so that a steady drift favours none."""
    return list(reversed(variants) if round_number % 2 else variants)


def percent_slower(series: Series, variant: str, baseline: str = NO_GATE) -> list[float]:
    return [100 * (own / base - 1) for own, base in zip(series[variant], series[baseline], strict=False)]


def added_milliseconds(series: Series, variant: str) -> list[float]:
    return [1000 * (own - base) for own, base in zip(series[variant], series[NO_GATE], strict=False)]


def summary(values: Sequence[float], unit: str, limit: float | None) -> list[str]:
    """The median with its quartiles, the number of rounds, the target and the outcome."""
    median = statistics.median(values)
    measured = f"{median:.2f}{unit} ({percentile(values, 25):.2f} to {percentile(values, 75):.2f})"
    judged = ["", ""] if limit is None else [f"{limit}{unit}", "PASS" if median <= limit else "MISS"]
    return [measured, str(len(values)), *judged]


def render(samples: Samples) -> str:
    label = " (simulated)" if samples.is_simulated else ""
    columns = ["Rounds", "At most", "Outcome"]
    sections = [", ".join(f"{name}: {value}" for name, value in samples.machine.items())]
    sections += [f"{name}: FAILED. {reason}" for name, reason in samples.failed.items()]
    if rows := [row for name, series in samples.steps.items() for row in _step_rows(name, series)]:
        headings = [
            f"Workload{label}",
            "Variant",
            "ms a step",
            "Against detached",
            "Against no gate (quartiles)",
        ]
        sections.append(markdown_table([*headings, *columns], rows))
    times = {
        variant: added_milliseconds(series, variant)
        for series in (samples.cells, samples.starts)
        for variant in series
        if variant != NO_GATE
    }
    if rows := [
        [f"added to {name}", *summary(values, " ms", MOST_MILLISECONDS[name])]
        for name, values in times.items()
    ]:
        sections.append(markdown_table([f"Time{label}", "Median (quartiles)", *columns], rows))
    return "\n\n".join(sections)


def _step_rows(name: str, series: Series) -> list[list[str]]:
    limits = MOST_PERCENT_LAUNCH_BOUND if name == LAUNCH_BOUND else MOST_PERCENT
    return [
        [
            name,
            variant,
            f"{1000 * statistics.median(seconds):.3f}",
            f"{statistics.median(percent_slower(series, variant, DETACHED)):.2f}%",
            *summary(percent_slower(series, variant), "%", limits.get(variant)),
        ]
        for variant, seconds in series.items()
    ]
