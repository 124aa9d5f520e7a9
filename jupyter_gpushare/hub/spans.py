"""The stretches of time that the page's chart can show. They are cut and named in the host's time zone."""

from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Struct

from jupyter_gpushare.model.status.records import Period


class Column(Struct, frozen=True):
    start: float
    label: str


class Span(NamedTuple):
    period: Period
    length: int
    pattern: str

    def columns(self, now: float) -> list[Column]:
        """The oldest first. The last holds `now`."""
        starts = [self._start_of(now)]
        while len(starts) < self.length:
            starts.append(self._start_of(starts[-1] - 1))
        return [
            Column(start, f"{datetime.fromtimestamp(start):{self.pattern}}") for start in reversed(starts)
        ]

    def _start_of(self, time: float) -> float:
        start = datetime.fromtimestamp(time).replace(minute=0, second=0, microsecond=0)
        if self.period != "hour":
            start = start.replace(hour=0, fold=0)
        if self.period == "week":
            start -= timedelta(days=start.weekday())
        return (start.replace(day=1) if self.period == "month" else start).timestamp()


SPANS = {
    "day": Span("hour", 24, "%H:%M"),
    "month": Span("day", 30, "%-d %b"),
    "term": Span("week", 16, "%-d %b"),
    "year": Span("month", 12, "%b %Y"),
}
