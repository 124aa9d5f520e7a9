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
from jupyter_gpushare.profiling.measure.neighbours import (
    Choice,
    KernelNeighbour,
    Neighbour,
    WorkerNeighbour,
    choose,
)
from jupyter_gpushare.profiling.measure.observation import gather, stale_part, totals
from jupyter_gpushare.profiling.measure.profiler import ROUNDS, Profiler, Progress, open_profiler
from jupyter_gpushare.profiling.measure.timing import describe, time_runs
from jupyter_gpushare.profiling.measure.worker_handle import Unmeasurable, WorkerHandle
from jupyter_gpushare.profiling.records import Observation, Recording, Run, Series, Sharing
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
        with open_profiler(progress) as profiler:
            is_client = driver.is_mps_client()
            uses_mps = profiler.session.info.mps_pipe is not None if is_client is None else is_client
            sharing: Sharing = "mps" if uses_mps else "time-slicing"
            chosen = self._chosen
            if chosen is None:
                chosen = choose(choices.default_stressors(uses_mps), {}, None)
            fewest = 2 + ROUNDS * FEWEST_RUNS * (1 + len(chosen))
            progress.announce(
                f"The cell will run many times, at least {fewest}, and so will its side effects. "
                "Only its first output is shown. Interrupt to stop."
            )
            observation = self._watch(profiler, uses_mps)

            progress.show("starting the neighbours")
            stressors, peak_rates = profiler.worker(None), None
            # Each of its stressors will say why.
            with contextlib.suppress(Unmeasurable):
                peak_rates = stressors.ready().peak_rates
            neighbours = [_neighbour(choice, profiler, stressors) for choice in chosen]
            series = Series(self._name, sharing, tuple(choice.participant for choice in chosen))
            series = profiler.measure(series, self._time_quietly, neighbours, self._each)
            observation = replace(observation, memory_gauge_moves=profiler.memory_gauge_moves)
            return Profile(Recording(profiler.machine(), series, observation, peak_rates, profiler.notes()))

    def _watch(self, profiler: Profiler, uses_mps: bool) -> Observation:
        profiler.progress.show("warming up")
        before = totals().get("launches")
        time_runs(self._run_once, 0, 1)
        has_launched = before is None or totals().get("launches") != before
        if not has_launched or (before is None and driver.started_devices() is None):
            raise NothingMeasured(NO_GPU_WORK.format(""))

        profiler.progress.show("reading the GPU's gauges")
        profiler.disturbances.begin()
        began = time.monotonic()
        observation = gather(lambda: self._time_quietly(WATCH_SHARE * self._each, 1), profiler.gauges)
        disturbance = profiler.disturbances.end(uses_mps, stale_seconds=stale_part(time.monotonic() - began))
        if observation.launches == 0:
            raise NothingMeasured(NO_GPU_WORK.format(" after its first run"))
        if observation.launches is None and observation.activity.utilization == 0:
            raise NothingMeasured(NO_GPU_WORK.format(" that NVML can see"))
        if observation.seconds < SHORTEST_RUN_SECONDS:
            raise NothingMeasured(
                f"The cell is too short to measure: it takes {format_seconds(observation.seconds)}.\n"
                "Put it in a loop, so that it takes 1 ms or more."
            )
        return replace(observation, disturbance=disturbance)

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


def _neighbour(choice: Choice, profiler: Profiler, stressors: WorkerHandle) -> Neighbour:
    name = choice.participant.name
    if choice.kernel:
        return KernelNeighbour(name, choice.kernel, profiler.session, profiler.card.index)
    if choice.code is None:
        return WorkerNeighbour(name, stressors)
    worker = profiler.worker(choice.code)
    # Its set-up must be over before anything is timed. A failure is told again when it is started.
    with contextlib.suppress(Unmeasurable):
        worker.ready()
    return WorkerNeighbour(name, worker)
