"""What a run has measured so far, and its JSON form."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from benchmarks.interference import figures
from benchmarks.interference.figures import Pair, Window
from benchmarks.interference.workloads import original_of
from jupyter_gpushare.model.errors import UsageError

Saved = TypeVar("Saved")


def read_saved(path: Path, kind: type[Saved]) -> Saved:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} cannot be replayed: {error}") from None


def write_whole(path: Path, document: object) -> None:
    """Replace the file in one step, so that a run that is cut off leaves a readable one."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps(document) + "\n")
    partial.replace(path)


@dataclass(frozen=True)
class BackgroundRun:
    """One long cell, and the windows measured while it ran, by the foreground's name."""

    step_times: list[float]
    windows: dict[str, Window]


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
    shared: dict[str, dict[str, BackgroundRun]] = field(default_factory=dict)
    """By mode, then by background."""
    groups: dict[str, GroupRun] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    def pairs(self, mode: str) -> list[Pair]:
        pairs = []
        for background, run in self.shared[mode].items():
            own_rate = self.backgrounds_alone[background].steps_per_second
            for foreground, window in run.windows.items():
                kept = figures.steps_per_second(run.step_times, window) / own_rate
                alone = self.foregrounds_alone[foreground]
                pairs.append(figures.compare(foreground, background, window, alone, kept))
        return pairs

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
            for mode in self.shared
        }
        write_whole(path, document)
