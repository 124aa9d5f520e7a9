"""One part's figures and verdicts, printed as they come."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Report:
    is_simulated: bool
    figures: dict[str, Any] = field(default_factory=dict)
    verdicts: dict[str, str] = field(default_factory=dict)
    failure: str | None = None

    @property
    def is_sound(self) -> bool:
        return self.failure is None and "WRONG" not in self.verdicts.values()

    def note(self, text: str, **figures: object) -> None:
        self.figures.update(figures)
        print(text, flush=True)

    def check(self, claim: str, holds: bool, found: str) -> None:
        """For what must hold at any size."""
        self._record(claim, "PASS" if holds else "WRONG", found)

    def judge(self, target: str, is_met: bool, found: str, is_full_size: bool) -> None:
        """For a time, which means something only on a real card and at the target's own size."""
        if self.is_simulated or not is_full_size:
            self._record(target, f"NOT JUDGED ({'simulated' if self.is_simulated else 'other sizes'})", found)
        else:
            self._record(target, "PASS" if is_met else "MISS", found)

    def _record(self, claim: str, verdict: str, found: str) -> None:
        self.verdicts[claim] = verdict
        print(f"{verdict}: {claim}: {found}", flush=True)
