"""Profiles a function of this process."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager

from msgspec.structs import replace

from jupyter_gpushare.binding.process import this_process
from jupyter_gpushare.model.errors import GpushareError
from jupyter_gpushare.model.values.text import printable
from jupyter_gpushare.nvidia import driver
from jupyter_gpushare.profiling import choices
from jupyter_gpushare.profiling.analyse.estimates import FEWEST_RUNS, SHORTEST_RUN_SECONDS
from jupyter_gpushare.profiling.measure.bench import ROUNDS, Bench, Progress, open_bench
from jupyter_gpushare.profiling.measure.evidence import gather, stale_part, totals
from jupyter_gpushare.profiling.measure.neighbours import (
    Choice,
    KernelNeighbour,
    Neighbour,
    WorkerNeighbour,
    choose,
)
from jupyter_gpushare.profiling.measure.remote import Remote, Unmeasurable
from jupyter_gpushare.profiling.measure.timing import describe, time_runs
from jupyter_gpushare.profiling.records import Evidence, Recording, Run, Series, Sharing
from jupyter_gpushare.profiling.report.result import Profile
from jupyter_gpushare.profiling.units import format_seconds

WATCH_SHARE = 1.5
"""Of the time for each neighbour."""
NO_GPU_WORK = "The cell gives the GPU no work{}, so there is nothing to profile."


class NothingMeasured(GpushareError):
    """The cell itself cannot be profiled."""


class Experiment:
    def __init__(
        self,
        name: str,
        work: Callable[[], object],
        against: str | Sequence[str] | None,
        registered: Mapping[str, str],
        each: float,
        muted: Callable[[], AbstractContextManager[object]],
    ) -> None:
        """A wrong name is refused here, before any wait in the queue."""
        self._name, self._work, self._each, self._muted = printable(name), work, each, muted
        own = this_process.session.info.id if this_process.session else None
        self._chosen = None if against is None else choose(choices.parse_against(against), registered, own)
        self._runs = 0

    def run(self, progress: Progress) -> Profile:
        with open_bench(progress) as bench:
            is_client = driver.is_mps_client()
            uses_mps = bench.session.info.mps_pipe is not None if is_client is None else is_client
            sharing: Sharing = "mps" if uses_mps else "time-slicing"
            chosen = self._chosen
            if chosen is None:
                chosen = choose(choices.default_stressors(uses_mps), {}, None)
            fewest = 2 + ROUNDS * FEWEST_RUNS * (1 + len(chosen))
            progress.announce(
                f"The cell will run many times, at least {fewest}, and so will its side effects. "
                "Only its first output is shown. Interrupt to stop."
            )
            evidence = self._watch(bench, uses_mps)

            progress.show("starting the neighbours")
            stressors, yardsticks = bench.worker(None), None
            # Each of its stressors will say why.
            with contextlib.suppress(Unmeasurable):
                yardsticks = stressors.ready().yardsticks
            neighbours = [_neighbour(choice, bench, stressors) for choice in chosen]
            series = Series(self._name, sharing, tuple(choice.participant for choice in chosen))
            series = bench.measure(series, self._time_quietly, neighbours, self._each)
            evidence = replace(evidence, memory_gauge_moves=bench.memory_gauge_moves)
            return Profile(Recording(bench.machine(), series, evidence, yardsticks, bench.notes()))

    def _watch(self, bench: Bench, uses_mps: bool) -> Evidence:
        bench.progress.show("warming up")
        before = totals().get("launches")
        time_runs(self._run_once, 0, 1)
        has_launched = before is None or totals().get("launches") != before
        if not has_launched or (before is None and driver.started_devices() is None):
            raise NothingMeasured(NO_GPU_WORK.format(""))

        bench.progress.show("reading the GPU's gauges")
        bench.lookout.begin()
        began = time.monotonic()
        evidence = gather(lambda: self._time_quietly(WATCH_SHARE * self._each, 1), bench.gauges)
        disturbance = bench.lookout.end(uses_mps, stale_seconds=stale_part(time.monotonic() - began))
        if evidence.launches == 0:
            raise NothingMeasured(NO_GPU_WORK.format(" after its first run"))
        if evidence.launches is None and evidence.activity.utilization == 0:
            raise NothingMeasured(NO_GPU_WORK.format(" that NVML can see"))
        if evidence.seconds < SHORTEST_RUN_SECONDS:
            raise NothingMeasured(
                f"The cell is too short to measure: it takes {format_seconds(evidence.seconds)}.\n"
                "Put it in a loop, so that it takes 1 ms or more."
            )
        return replace(evidence, disturbance=disturbance)

    def _time_quietly(self, seconds: float, fewest: int) -> list[Run]:
        with self._muted():
            return time_runs(self._run_once, seconds, fewest)

    def _run_once(self) -> None:
        self._runs += 1
        try:
            self._work()
            return
        except (Exception, SystemExit) as error:
            fault = describe(error)
        # Raised out here, so that the cell's frames and their GPU memory are let go.
        cure = "Run it by itself to see the traceback." if self._runs == 1 else "It must bear being repeated."
        raise NothingMeasured(f"The cell raised {fault} in run {self._runs}, so there is no profile.\n{cure}")


def _neighbour(choice: Choice, bench: Bench, stressors: Remote) -> Neighbour:
    name = choice.participant.name
    if choice.kernel:
        return KernelNeighbour(name, choice.kernel, bench.session, bench.card.index)
    if choice.code is None:
        return WorkerNeighbour(name, stressors)
    remote = bench.worker(choice.code)
    # Its set-up must be over before anything is timed. A failure is told again when it is started.
    with contextlib.suppress(Unmeasurable):
        remote.ready()
    return WorkerNeighbour(name, remote)
