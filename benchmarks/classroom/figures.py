"""What a lesson's samples come to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from benchmarks.classroom.lesson import Sample
from benchmarks.classroom.plan import LONG
from benchmarks.common.figures import percentile
from benchmarks.common.report import Report

PERCENTILES = {"median": 50, "p90": 90, "p99": 99, "worst": 100}
TARGETS = {"no-hints": {"median": 2.5, "p99": 6}, "hints": {"median": 1.2, "p90": 2}}
# With fewer, a p99 is only the worst cell.
FEWEST_JUDGED = 100
MOST_ERRORS_SHOWN = 5


def conclude(
    phase: str, samples: Sequence[Sample], alone: Mapping[str, float], is_full_size: bool, report: Report
) -> None:
    """`alone` has the seconds of each kind of cell."""

    def summarise(name: str, chosen: Sequence[Sample]) -> dict[str, float]:
        slowdowns = [sample.seconds / alone[sample.kind] for sample in chosen if sample.seconds]
        found = {key: percentile(slowdowns, percent) for key, percent in PERCENTILES.items() if slowdowns}
        report.figures[name] = {"cells": len(slowdowns), **found}
        text = ", ".join(f"{key} {value:.2f}x" for key, value in found.items())
        report.note(f"{len(slowdowns)} {name}: {text or 'n/a'}")
        return found

    failed = [sample for sample in samples if sample.error]
    for sample in failed[:MOST_ERRORS_SHOWN]:
        report.note(f"  Kernel {sample.kernel}: {sample.error}")
    succeeded = f"{len(samples) - len(failed)} of {len(samples)}"
    report.check("cells run, and every one succeeds", bool(samples) and not failed, succeeded)
    short = [sample for sample in samples if not sample.error and sample.kind != LONG]
    found = summarise("short cells", short)
    if known := [sample for sample in short if sample.before]:
        parked = [sample for sample in known if sample.before and sample.before.is_away]
        share = len(parked) / len(known)
        report.note(f"{share:.0%} found their kernel parked, wholly or in part.", parked_share=share)
        summarise("found parked", parked)
        summarise("found awake", [sample for sample in known if sample.before and not sample.before.is_away])
    summarise("long cells", [sample for sample in samples if not sample.error and sample.kind == LONG])
    for name, most in TARGETS.get(phase, {}).items() if found else ():
        target = f"short cells' {name} is at most {most}x"
        text = f"{found[name]:.2f}x, from {len(short)} cells (at least {FEWEST_JUDGED} are needed)"
        report.judge(
            target, found[name] <= most and not failed, text, is_full_size and len(short) >= FEWEST_JUDGED
        )
