"""How two workloads will slow each other, from their own profiles. No constant here is fitted.

A workload's slowdown beside the stressors says how sensitive it is. The other's profile says how much of a
stressor it amounts to, its pressure: slowdown = 1 + pressure * (slowdown beside the stressor - 1).

- Under time-slicing only the length of the other's turns matters. A stressor's turn is a whole slice, so if
  the stressor kept a share k beside the other, the other's turns last (1 - k) / k of a slice.
- Under MPS it is the other's busy share. The stressor is a blend: compute and bandwidth by how busy the other
  keeps the memory, short and long by its mean launch.
"""

from msgspec import Struct
from msgspec.structs import replace

from jupyter_gpushare.model.errors import UsageError
from jupyter_gpushare.model.values.text import printable
from jupyter_gpushare.nvidia.loads.stressors import LONG_SECONDS, SHORT_SECONDS
from jupyter_gpushare.profiling.analyse.estimates import Comparison, compare
from jupyter_gpushare.profiling.analyse.verdict import memory_percent
from jupyter_gpushare.profiling.records import SHARING_TITLES, Recording, Sharing
from jupyter_gpushare.profiling.units import format_slowdown


class Forecast(Struct, frozen=True):
    workload: str
    neighbour: str
    slowdown: float | None
    problem: str | None = None

    def __str__(self) -> str:
        outcome = (
            f"about {format_slowdown(self.slowdown)}" if self.slowdown else f"unknown, as {self.problem}"
        )
        return printable(f"{self.workload} beside {self.neighbour}: {outcome}")


class Prediction(Struct, frozen=True):
    sharing: Sharing
    first: Forecast
    second: Forecast

    def __repr__(self) -> str:
        return f"Predicted for unscheduled {SHARING_TITLES[self.sharing]}:\n{self.first}\n{self.second}"


class _Missing(Exception):
    pass


def predict_pair(first: Recording, second: Recording) -> Prediction:
    if first.series.sharing != second.series.sharing:
        raise UsageError("One profile was taken under MPS and the other not. Take both in the same way.")
    if first.machine.get("gpu") != second.machine.get("gpu"):
        raise UsageError("The profiles were taken on different models of GPU. Take both on the same.")
    if first.series.name == second.series.name:
        first, second = _renamed(first, "first"), _renamed(second, "second")
    return Prediction(first.series.sharing, forecast(first, second), forecast(second, first))


def forecast(workload: Recording, neighbour: Recording) -> Forecast:
    names = workload.series.name, neighbour.series.name
    model = _under_mps if workload.series.sharing == "mps" else _under_time_slicing
    try:
        pressure, beside_stressor = model(workload, neighbour)
    except _Missing as missing:
        return Forecast(*names, None, str(missing))
    return Forecast(*names, 1 + pressure * max(beside_stressor - 1, 0))


def _renamed(recording: Recording, place: str) -> Recording:
    return replace(recording, series=replace(recording.series, name=f"the {place} {recording.series.name}"))


def _under_time_slicing(workload: Recording, neighbour: Recording) -> tuple[float, float]:
    kept = _beside(neighbour, "compute").kept
    if kept is None:
        raise _Missing(f"the profile of {neighbour.series.name} lacks what it cost the compute stressor")
    turn = (1 - kept) / kept if kept else 1
    return min(max(turn, 0), 1), _slowdown(workload, "compute")


def _under_mps(workload: Recording, neighbour: Recording) -> tuple[float, float]:
    evidence = neighbour.evidence
    if evidence.disturbance or not evidence.launches or not evidence.activity.utilization:
        raise _Missing(
            f"the profile of {neighbour.series.name} lacks clean readings of its launches and load"
        )
    busy = evidence.activity.utilization / 100
    memory = memory_percent(evidence)
    of_bandwidth = 0.5 if memory is None else min(memory / 100 / busy, 1)

    def blend(length: str) -> float:
        ends = _slowdown(workload, f"compute{length}"), _slowdown(workload, f"bandwidth{length}")
        return _between(*ends, of_bandwidth)

    launch = busy * evidence.seconds / evidence.launches
    if launch <= SHORT_SECONDS:
        return busy, blend("")
    if launch >= LONG_SECONDS:
        return busy, _between(1, blend("-long"), launch / LONG_SECONDS)
    return busy, _between(
        blend(""), blend("-long"), (launch - SHORT_SECONDS) / (LONG_SECONDS - SHORT_SECONDS)
    )


def _between(start: float, end: float, share: float) -> float:
    return start + share * (end - start)


def _slowdown(recording: Recording, stressor: str) -> float:
    slowdown = _beside(recording, stressor).slowdown
    assert slowdown is not None
    return slowdown.value


def _beside(recording: Recording, stressor: str) -> Comparison:
    for row in compare(recording.series):
        if row.neighbour == stressor and row.slowdown and not row.disturbed:
            return row
    raise _Missing(f"the profile of {recording.series.name} has no clean figure beside {stressor}")
