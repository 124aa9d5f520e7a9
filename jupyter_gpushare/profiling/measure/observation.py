"""Watches a workload run alone: the gate's counts and the card's gauges.

Reading the gauges takes some of the process's time, so these runs are not used for slowdowns.
"""

import statistics
import threading
import time
from collections.abc import Callable, Sequence

from msgspec.structs import astuple

from jupyter_gpushare.binding.process import this_process
from jupyter_gpushare.binding.status import read_status
from jupyter_gpushare.nvidia.driver import wait_for_gpu
from jupyter_gpushare.nvidia.nvml import Activity, Gauges
from jupyter_gpushare.profiling.measure.timing import REPORT_SECONDS
from jupyter_gpushare.profiling.records import Observation, Run

PERIOD_SECONDS = 0.15
# NVML averages over up to a second, so the first readings still describe what came before.
STALE_SECONDS = 0.75


def gather(run: Callable[[], list[Run]], gauges: Gauges) -> Observation:
    readings: list[tuple[float, Activity]] = []
    finished = threading.Event()

    def watch() -> None:
        gauges.activity()
        while not finished.wait(PERIOD_SECONDS):
            readings.append((time.monotonic(), gauges.activity()))

    idle = totals()
    wait_for_gpu()
    before, watcher = totals(), threading.Thread(target=watch, name="gpushare-gauges", daemon=True)
    watcher.start()
    try:
        runs = run()
        while watcher.is_alive() and not _fresh(readings, runs):
            runs += run()
    finally:
        finished.set()
        watcher.join()
    per_run = {name: (value - before[name]) / len(runs) for name, value in totals().items() if name in before}
    if per_run and idle:
        # Each run ends with a wait of our own.
        per_run["waits"] = max(per_run["waits"] - (before["waits"] - idle["waits"]), 0)
    return Observation(
        statistics.fmean(run.seconds for run in runs),
        per_run.get("launches"),
        per_run.get("gpu_seconds"),
        per_run.get("waits"),
        per_run.get("host_copy_bytes"),
        per_run.get("device_copy_bytes"),
        _mean(_fresh(readings, runs)),
    )


def stale_part(seconds: float) -> float:
    return min(STALE_SECONDS, seconds / 2)


def totals() -> dict[str, float]:
    """The counts so far. There are none without a gate, or while it has no broker."""
    session, gate = this_process.session, this_process.gate
    if session is None or gate is None:
        return {}
    time.sleep(REPORT_SECONDS)
    for row in read_status().kernels:
        if row.id == session.info.id and row.launches is not None and row.gpu_seconds is not None:
            # The broker's sums cover the kernel's children too.
            return gate.counters()._asdict() | {"launches": row.launches, "gpu_seconds": row.gpu_seconds}
    return {}


def _fresh(readings: Sequence[tuple[float, Activity]], runs: Sequence[Run]) -> list[Activity]:
    began, ended = runs[0].began, runs[-1].ended
    fresh_from = began + stale_part(ended - began)
    return [activity for taken, activity in readings if fresh_from <= taken <= ended]


def _mean(readings: Sequence[Activity]) -> Activity:
    columns = zip(*map(astuple, readings), strict=True)
    known = ([value for value in column if value is not None] for column in columns)
    return Activity(*(statistics.fmean(values) if values else None for values in known))
