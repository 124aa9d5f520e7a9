"""A profile as the user gets it: figures, verdict and advice, all derived from its recording."""

import os
from html import escape
from pathlib import Path

import msgspec

from jupyter_gpushare.model.errors import UsageError
from jupyter_gpushare.model.status.views import table
from jupyter_gpushare.profiling.analyse.estimates import (
    Comparison,
    compare,
    disturbance_of,
    time_alone,
    usable_blocks,
)
from jupyter_gpushare.profiling.analyse.verdict import Verdict, judge
from jupyter_gpushare.profiling.records import SHARING_TITLES, Recording
from jupyter_gpushare.profiling.report import charts, exports
from jupyter_gpushare.profiling.report.advice import advise
from jupyter_gpushare.profiling.units import format_rate, format_seconds

FORMAT = "gpushare-profile"
_HEADER = ("Neighbour", "Slowdown", "95% interval", "", "Neighbour kept", "Runs", "")


class Profile:
    def __init__(self, recording: Recording) -> None:
        self._recording, series = recording, recording.series
        self.seconds, self.problem = time_alone(series)
        self.neighbours = {row.neighbour: row for row in compare(series)}
        clean = {
            name: row.slowdown.value
            for name, row in self.neighbours.items()
            if row.slowdown and not row.disturbed
        }
        if self.problem:
            self.verdict = Verdict("unknown", self.problem)
        else:
            self.verdict = judge(recording.evidence, recording.yardsticks, series.sharing, clean)
        self.advice = tuple(advise(self.verdict.bound, series.sharing, clean))

    def as_json(self) -> str:
        shown = ("seconds", "problem", "neighbours", "verdict", "advice")
        return exports.to_json(FORMAT, self._recording, {name: getattr(self, name) for name in shown})

    def as_csv(self) -> str:
        return exports.to_csv(self._recording.machine, [self._recording.series])

    def as_trace(self) -> str:
        return exports.to_trace(self._recording.machine, [self._recording.series])

    def __repr__(self) -> str:
        rows = [
            _cells(row, charts.text_bar(row.slowdown, self._longest()) if row.slowdown else "")
            for row in self._rows()
        ]
        lines = [self._heading(), *([table(_HEADER, rows)] if rows else []), *self._findings()]
        return "\n".join(lines + [f"\n{advice.why}\n    {advice.line}" for advice in self.advice])

    def _repr_html_(self) -> str:
        rows = []
        for row in self._rows():
            bar = charts.html_bar(row.slowdown, self._longest(), row.disturbed) if row.slowdown else ""
            rows.append([bar if cell is None else escape(cell) for cell in _cells(row, None)])
        parts = [charts.paragraphs([self._heading()]), charts.html_table(_HEADER, rows) if rows else ""]
        parts.append(charts.paragraphs(self._findings()))
        for advice in self.advice:
            parts.append(
                f'{charts.paragraphs([advice.why])}<pre style="margin:0 2em">{escape(advice.line)}</pre>'
            )
        return f"<div>{''.join(parts)}</div>"

    def _rows(self) -> list[Comparison]:
        return [] if self.problem else list(self.neighbours.values())

    def _longest(self) -> float:
        return max(1, *(row.slowdown.high for row in self.neighbours.values() if row.slowdown))

    def _heading(self) -> str:
        series = self._recording.series
        place = (
            f"{series.name} on {self._recording.machine.get('gpu')}, under {SHARING_TITLES[series.sharing]}"
        )
        if self.seconds is None:
            return f"{place}: {self.problem}."
        value, low, high = map(format_seconds, msgspec.structs.astuple(self.seconds))
        return f"{place}: {value} alone ({low} to {high})."

    def _findings(self) -> list[str]:
        disturbance = disturbance_of(usable_blocks(self._recording.series, None))
        return [
            *([f"Its runs alone were disturbed: {disturbance}."] if disturbance else []),
            *([] if self.problem else [f"Verdict: {self.verdict}."]),
            *self._recording.notes,
        ]


def recording_of(source: Profile | str | os.PathLike[str]) -> Recording:
    if isinstance(source, Profile):
        return source._recording
    cure = "Give a profile, or a file that holds its as_json()."
    try:
        document = msgspec.json.decode(Path(source).read_bytes(), type=dict)
        if (document.get("format"), document.get("version")) != (FORMAT, exports.VERSION):
            raise ValueError(f"it is not a {FORMAT} of version {exports.VERSION}")
        return msgspec.convert(document, Recording)
    except (OSError, TypeError, ValueError, msgspec.DecodeError) as error:
        raise UsageError(f"No profile can be read: {getattr(error, 'strerror', error)}.\n{cure}") from None


def _cells(row: Comparison, bar: str | None) -> list[str | None]:
    interval = f"{row.slowdown.low:.2f} to {row.slowdown.high:.2f}" if row.slowdown else ""
    kept = "n/a"
    if row.kept is not None and row.rate_alone and row.unit:
        kept = f"{row.kept:.0%} of {format_rate(row.rate_alone, row.unit)}"
    return [row.neighbour, charts.entry(row), interval, bar, kept, str(row.runs), row.remark or ""]
