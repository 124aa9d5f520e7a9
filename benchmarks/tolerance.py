"""What a tolerance of 1.5 gains over strict pausing, with the foreground busy half the time.

A pair that plain sharing already keeps within the tolerance should gain a fifth. On every pair the foreground
should stay within it. Needs what benchmarks.interference does, and its exit status means the same.
"""

from __future__ import annotations

import functools
import sys
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.common.command import exit_status
from benchmarks.common.figures import markdown_table
from benchmarks.interference import command, figures
from benchmarks.interference.experiment import Effort, Plan
from benchmarks.interference.figures import Pair
from benchmarks.interference.modes import MODES, Access, Mode
from benchmarks.interference.report import preamble
from benchmarks.interference.results import Results
from benchmarks.interference.workloads import BACKGROUNDS

TOLERANCE = 1.5
GAIN_TARGET = 1.2
HEADINGS = [
    "Plain",
    "Strict",
    "Tolerant (p95)",
    "Worst learning cell",
    "Busy",
    "Kept: strict",
    "tolerant",
    "Gain",
]


class Family(NamedTuple):
    plain: Mode
    strict: Mode
    tolerant: Mode


def _family(plain: str, access: Access) -> Family:
    return Family(
        MODES[plain],
        Mode(f"{plain}-strict", access, access, "high", "low"),
        Mode(f"{plain}-tolerant", access, access, "high", "low", TOLERANCE),
    )


FAMILIES = {"time-slicing": _family("time-slicing", Access.GATED), "mps": _family("mps", Access.GATED_MPS)}


@dataclass(frozen=True)
class Trial:
    """One pair, in the three modes of a family."""

    plain: Pair
    strict: Pair
    tolerant: Pair

    @property
    def gets_along(self) -> bool:
        return self.plain.median_slowdown <= TOLERANCE

    @property
    def gain(self) -> float | None:
        return self.tolerant.kept / self.strict.kept if self.strict.kept else None

    @property
    def misses(self) -> list[str]:
        is_too_slow = self.tolerant.median_slowdown > TOLERANCE
        gains_too_little = self.gets_along and (self.gain or 0) < GAIN_TARGET
        return ["over its tolerance"] * is_too_slow + ["gains too little"] * gains_too_little


def trials(results: Results, family: Family) -> list[Trial]:
    """Those that have been measured in all three."""
    plain, strict, tolerant = (
        {pair.name: pair for pair in results.pairs(mode.name)} if mode.name in results.shared else {}
        for mode in family
    )
    return [
        Trial(plain[name], strict[name], tolerant[name])
        for name in tolerant
        if name in plain and name in strict
    ]


def render(results: Results) -> str:
    sections = preamble(results)
    for name, family in FAMILIES.items():
        if not (measured := trials(results, family)):
            sections.append(f"{name}: not measured.")
            continue
        rows = [_row(results, family, trial) for trial in measured]
        friendly = [trial for trial in measured if trial.gets_along]
        gained = sum((trial.gain or 0) >= GAIN_TARGET for trial in friendly)
        within = sum(trial.tolerant.median_slowdown <= TOLERANCE for trial in measured)
        sections += [
            markdown_table([name, *HEADINGS, "Outcome", "The scheduler's last word"], rows),
            f"{name}: {gained} of the {len(friendly)} pairs that get along gain {GAIN_TARGET} times, "
            f"and {within} of all {len(measured)} stay within {TOLERANCE} at the median.",
        ]
    return "\n\n".join(sections)


def _row(results: Results, family: Family, trial: Trial) -> list[str]:
    pair = trial.tolerant
    window = results.shared[family.tolerant.name][pair.background].windows[pair.foreground]
    learning = max(window.learning_seconds) / results.foregrounds_alone[pair.foreground].median
    return [
        pair.name,
        f"{trial.plain.median_slowdown:.2f}",
        f"{trial.strict.median_slowdown:.2f}",
        f"{pair.median_slowdown:.2f} ({pair.p95_slowdown:.2f})",
        *(f"{value:.2f}" for value in (learning, trial.strict.busy_share, trial.strict.kept, pair.kept)),
        "n/a" if trial.gain is None else f"{trial.gain:.2f}",
        f"MISS: {', '.join(trial.misses)}" if trial.misses else "PASS",
        window.decision or "",
    ]


def main() -> int:
    parser = command.pairs_parser("tolerance", __doc__, BACKGROUNDS, seconds=2, cells=6)
    command.add_names(parser, "--sharing", FAMILIES)
    arguments = parser.parse_args()
    effort = Effort(arguments.seconds, arguments.cells)
    plan = Plan(effort, effort, functools.partial(figures.even_pauses, arguments.seed))
    results = command.obtain(arguments, [mode for name in arguments.sharing for mode in FAMILIES[name]], plan)
    print(render(results))
    return 1 if results.failed else 0


if __name__ == "__main__":
    sys.exit(exit_status(main))
