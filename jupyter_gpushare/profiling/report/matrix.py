"""Every workload's slowdown beside every one, as the user gets it."""

from jupyter_gpushare.model.status.views import table
from jupyter_gpushare.profiling.analyse.estimates import Comparison, compare
from jupyter_gpushare.profiling.records import SHARING_TITLES, MatrixRecording, Sharing
from jupyter_gpushare.profiling.report import charts, exports

FORMAT = "gpushare-matrix"


class Matrix:
    def __init__(self, recording: MatrixRecording) -> None:
        self._recording = recording
        self.pairs: dict[Sharing, dict[str, dict[str, Comparison]]] = {}
        """By the way of sharing, the workload, and its neighbour."""
        for series in recording.series:
            row = {each.neighbour: each for each in compare(series)}
            self.pairs.setdefault(series.sharing, {})[series.name] = row

    def as_json(self) -> str:
        return exports.to_json(FORMAT, self._recording, {"pairs": self.pairs})

    def as_csv(self) -> str:
        return exports.to_csv(self._recording.machine, self._recording.series)

    def as_trace(self) -> str:
        return exports.to_trace(self._recording.machine, self._recording.series)

    def __repr__(self) -> str:
        tables = [
            table(
                [SHARING_TITLES[sharing], *(f"beside {name}" for name in rows)],
                [[name, *map(charts.entry, row.values())] for name, row in rows.items()],
            )
            for sharing, rows in self.pairs.items()
        ]
        return "\n".join([self._heading(), "\n\n".join(tables), *self._remarks()])

    def _repr_html_(self) -> str:
        maps = "".join(
            charts.heat_map(SHARING_TITLES[sharing], {name: list(row.values()) for name, row in rows.items()})
            for sharing, rows in self.pairs.items()
        )
        return f"<div>{charts.paragraphs([self._heading()])}{maps}{charts.paragraphs(self._remarks())}</div>"

    def _heading(self) -> str:
        return f"Each row's slowdown on {self._recording.machine.get('gpu')}, with no scheduling."

    def _remarks(self) -> list[str]:
        """Each reason once, with the pairs that it concerns."""
        remarks = []
        for sharing, rows in self.pairs.items():
            concerned: dict[str, list[str]] = {}
            for name, row in rows.items():
                for each in row.values():
                    if each.remark:
                        concerned.setdefault(each.remark, []).append(f"{name} beside {each.neighbour}")
            for remark, pairs in concerned.items():
                which = "every pair" if len(pairs) == len(rows) ** 2 else ", ".join(pairs)
                remarks.append(f"{SHARING_TITLES[sharing]}, {which}: {remark}.")
        return [*remarks, *self._recording.notes]
