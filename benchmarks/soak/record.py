"""What a soak has done and found so far."""

from __future__ import annotations

import sys
import threading
import time
from collections import Counter
from pathlib import Path

from benchmarks.common.saved import write_whole
from benchmarks.soak.plan import AIMS, Kind
from jupyter_gpushare.model.status.views import table


class Record:
    """Any thread may add to it."""

    def __init__(self, path: Path | None = None) -> None:
        self.setting: dict[str, str] = {}
        self.hits: Counter[tuple[Kind, str]] = Counter()
        self.counts: Counter[str] = Counter()
        self.failures: list[str] = []
        self.slowest_cell = 0.0
        self._events: list[str] = []
        self._path, self._began, self._lock = path, time.monotonic(), threading.RLock()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def note(self, text: str) -> str:
        line = f"[{self.seconds:6.2f} s] {text}"
        self._events.append(line)
        return line

    def say(self, text: str) -> None:
        print(self.note(text), file=sys.stderr, flush=True)
        self.save()

    def hit(self, kind: Kind, target: str, state: str) -> None:
        with self._lock:
            self.hits[kind, state] += 1
        self.note(f"{kind.value}: {target}, {state}")

    def hits_in(self, state: str) -> int:
        return sum(self.hits[kind, state] for kind in Kind)

    def count(self, what: str) -> None:
        with self._lock:
            self.counts[what] += 1

    def fail(self, text: str) -> None:
        self.failures.append(f"At {self.seconds:.1f} s: {text}")
        self.say(f"FAILURE: {text}")

    def save(self) -> None:
        if self._path is None:
            return
        with self._lock:
            document = {"report": self.render(), "failures": self.failures, "events": list(self._events)}
            write_whole(self._path, document)

    def render(self) -> str:
        with self._lock:
            hits, counts = self.hits.copy(), sorted(self.counts.items())
        kinds = [kind for kind in Kind if any(hit is kind for hit, _ in hits)]
        states = sorted({*AIMS, *(state for _, state in hits)})
        rows = [(state, [hits[kind, state] for kind in kinds]) for state in states]
        rows.append(("all", [sum(column) for column in zip(*(row for _, row in rows), strict=True)]))
        parts = [
            ", ".join(f"{name}: {value}" for name, value in self.setting.items()),
            table(
                ["State", "all", *(kind.value for kind in kinds)],
                [[name, sum(row), *row] for name, row in rows],
            ),
            table(["Meanwhile", "Count"], counts),
            f"The slowest bystander's cell took {self.slowest_cell:.1f} s.",
            *self.failures,
            f"{hits.total()} faults in {self.seconds:.0f} s, {len(self.failures)} failures.",
        ]
        return "\n\n".join(parts)
