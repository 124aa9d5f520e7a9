"""What a run has measured so far, and its JSON form."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.common.saved import read_saved, write_whole
from benchmarks.interference import figures
from benchmarks.interference.figures import Pair, Window
from benchmarks.interference.modes import NO_GATE
from benchmarks.interference.workloads import LONG_LAUNCH, original_of
from jupyter_gpushare.model.errors import UsageError


@dataclass(frozen=True)
class BackgroundRun:
    """One background's steps, and the windows measured while it ran, by the foreground's name."""

    step_times: list[float]
    windows: dict[str, Window]
    lead_in: Window | None = None
    """In which it ran with every foreground idle."""
    rested: dict[str, float] = field(default_factory=dict)
    """The seconds of each foreground's first cell after a rest. Before the first of them, all had rested."""


@dataclass(frozen=True)
class GroupRun:
    """Several backgrounds and several foregrounds, all at once."""

    step_times: dict[str, list[float]]
    windows: dict[str, Window]


@dataclass(frozen=True)
class BackgroundAlone:
    step_times: list[float]
    window: Window

    @property
    def steps_per_second(self) -> float:
        return figures.steps_per_second(self.step_times, self.window)


@dataclass
class Results:
    machine: dict[str, str]
    options: dict[str, Any]
    foregrounds_alone: dict[str, Window] = field(default_factory=dict)
    backgrounds_alone: dict[str, BackgroundAlone] = field(default_factory=dict)
    """Both are from kernels with no gate, if time-slicing was measured."""
    shared: dict[str, dict[str, BackgroundRun]] = field(default_factory=dict)
    """By mode, then by background."""
    groups: dict[str, GroupRun] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    @property
    def modes(self) -> list[str]:
        """Those with a pair that counts in the means."""
        return [mode for mode in self.shared if self.pairs(mode)]

    def pairs(self, mode: str, against_no_gate: bool = False) -> list[Pair]:
        """Those that count in the means."""
        backgrounds = [name for name in self.shared[mode] if name != LONG_LAUNCH.name]
        return [pair for name in backgrounds for pair in self.beside(mode, name, against_no_gate)]

    def beside(self, mode: str, background: str, against_no_gate: bool = False) -> list[Pair]:
        """Each kernel is compared with itself alone, or on request with its like that has no gate."""
        if not (run := self.shared[mode].get(background)):
            return []
        pace = self.backgrounds_alone[background]
        if run.lead_in and not against_no_gate:
            pace = BackgroundAlone(run.step_times, run.lead_in)
        pairs = []
        for foreground, window in run.windows.items():
            kept = figures.steps_per_second(run.step_times, window) / pace.steps_per_second
            alone = self.foregrounds_alone[foreground]
            if window.alone_seconds and not against_no_gate:
                alone = Window(window.start, window.end, window.alone_seconds)
            pairs.append(figures.compare(foreground, background, window, alone, kept))
        return pairs

    def rested(self, mode: str) -> dict[str, float]:
        """Slowdowns, by the pair's name."""
        return {
            f"{name} + {background}": seconds / figures.undisturbed(run.windows[name].alone_seconds)
            for background, run in self.shared[mode].items()
            for name, seconds in run.rested.items()
            if background != LONG_LAUNCH.name
        }

    def cells_alone(self, mode: str) -> dict[str, list[float]]:
        cells: dict[str, list[float]] = {}
        for run in self.shared[mode].values():
            for name, window in run.windows.items():
                cells.setdefault(name, []).extend(window.alone_seconds)
        return {name: seconds for name, seconds in cells.items() if seconds}

    def merge(self, later: Results) -> None:
        """What both have measured, a mode beside a background, is taken from `later`."""
        for key in ("GPU", "workloads"):
            first, second = (run.machine.get(key, "the real ones") for run in (self, later))
            if first != second:
                raise UsageError(
                    f"Runs cannot be merged if they differ in their {key}: {first}, and {second}."
                )
        if NO_GATE in self.shared and NO_GATE not in later.shared:
            self.foregrounds_alone = later.foregrounds_alone | self.foregrounds_alone
            self.backgrounds_alone = later.backgrounds_alone | self.backgrounds_alone
        else:
            self.foregrounds_alone |= later.foregrounds_alone
            self.backgrounds_alone |= later.backgrounds_alone
        for mode, runs in later.shared.items():
            self.shared.setdefault(mode, {}).update(runs)
            for repeated in (mode, *(f"{mode}, {background}" for background in runs)):
                self.failed.pop(repeated, None)
                self.skipped.pop(repeated, None)
        self.groups |= later.groups
        self.skipped |= later.skipped
        self.failed |= later.failed

    def group_shares(self, mode: str) -> dict[str, float]:
        """The share of its own throughput that each background kept."""
        run = self.groups[mode]
        window = figures.common_window(list(run.windows.values()))
        return {
            name: figures.steps_per_second(times, window)
            / self.backgrounds_alone[original_of(name)].steps_per_second
            for name, times in run.step_times.items()
        }

    @staticmethod
    def load(path: Path) -> Results:
        return read_saved(path, Results)

    def save(self, path: Path) -> None:
        document = asdict(self)
        document["figures"] = {
            mode: {
                "pairs": [asdict(pair) for pair in self.pairs(mode)],
                "geometric_means": asdict(figures.geometric_means(self.pairs(mode))),
            }
            for mode in self.modes
        }
        write_whole(path, document)
