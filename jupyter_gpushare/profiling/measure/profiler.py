"""This kernel's first GPU as a place to measure on, and the rounds in which everything is measured."""

import contextlib
import os
import platform
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timezone
from typing import Protocol

from msgspec.structs import replace

from jupyter_gpushare.binding.gpus.cards import read_cards
from jupyter_gpushare.binding.process import this_process
from jupyter_gpushare.model.errors import SetupError, UsageError
from jupyter_gpushare.model.version import VERSION
from jupyter_gpushare.nvidia.driver import wait_for_gpu
from jupyter_gpushare.nvidia.nvml import Gauges
from jupyter_gpushare.profiling.analyse.estimates import FEWEST_RUNS, TOO_SHORT, compare, time_alone
from jupyter_gpushare.profiling.measure.disturbances import Disturbances
from jupyter_gpushare.profiling.measure.neighbours import Neighbour
from jupyter_gpushare.profiling.measure.timing import rate
from jupyter_gpushare.profiling.measure.worker_handle import Unmeasurable, WorkerHandle
from jupyter_gpushare.profiling.records import Block, Run, Series

ROUNDS, MOST_ROUNDS = 2, 4
LEAD_SHARE = 0.5
"""Of a block's time, for which the neighbour first runs by itself."""
FRAMEWORKS = ("torch", "tensorflow", "jax", "cupy")

Timer = Callable[[float, int], list[Run]]
"""Runs a workload for at least so many seconds, and so many times."""


class Progress(Protocol):
    def announce(self, text: str) -> None: ...
    def show(self, text: str) -> None: ...


class Interrupted(KeyboardInterrupt):
    def _render_traceback_(self) -> list[str]:
        return [f"gpushare: {self}"]


class Profiler:
    def __init__(self, cleanup: contextlib.ExitStack, progress: Progress) -> None:
        assert this_process.session is not None
        self.session, self.progress, self._cleanup = this_process.session, progress, cleanup
        if not self.session.info.gpus:
            raise UsageError("This kernel has no GPU. Restart it, and attach without --gpu none.")
        uuid, reading = self.session.info.gpus[0], read_cards()
        card = next((gpu for gpu in reading.gpus if gpu.uuid == uuid), None)
        if card is None:
            raise SetupError(f"Profiling needs NVML to list this GPU. {' '.join(reading.problems)}".strip())
        self.card = card
        self.gauges = cleanup.enter_context(contextlib.closing(Gauges(uuid)))
        self.disturbances = Disturbances(self.session.info.id, card.index, self.gauges)
        self.memory_gauge_moves: bool | None = None
        self._began = datetime.now(timezone.utc).isoformat(timespec="seconds")

    def worker(self, code: str | None, environment: Mapping[str, str] = os.environ) -> WorkerHandle:
        return self._cleanup.enter_context(contextlib.closing(WorkerHandle(code, environment)))

    def machine(self) -> dict[str, str | None]:
        imported = {name: sys.modules[name] for name in FRAMEWORKS if name in sys.modules}
        return {
            "date": self._began,
            "gpu": self.card.name,
            "gpu_memory": str(self.card.memory_total) if self.card.memory_total else None,
            "driver": self.gauges.driver_version(),
            "linux": platform.release(),
            "python": platform.python_version(),
            "jupyter_gpushare": VERSION,
            **{name: str(getattr(module, "__version__", "")) or None for name, module in imported.items()},
        }

    def notes(self) -> tuple[str, ...]:
        several = (
            [f"Only GPU {self.card.index} was loaded and watched."] if self.session.info.gpus[1:] else []
        )
        return (*several, *self.disturbances.notes)

    def measure(self, series: Series, timer: Timer, neighbours: Sequence[Neighbour], each: float) -> Series:
        """Alone and beside each in turn, and then again, so that a drift in speed falls on all alike.

        Those that are noisy or were disturbed get further rounds.
        """
        seconds = each / ROUNDS
        for number in range(1, MOST_ROUNDS + 1):
            if number > ROUNDS:
                unsettled = {row.neighbour for row in compare(series) if row.is_noisy or row.disturbed}
                neighbours = [neighbour for neighbour in neighbours if neighbour.name in unsettled]
                if not neighbours and time_alone(series)[0]:
                    break
            stage = f"round {number} of {ROUNDS}" if number <= ROUNDS else "a further round"
            self.progress.show(f"{stage}: {series.name} alone")
            self.disturbances.begin()
            runs = tuple(timer(seconds, FEWEST_RUNS))
            block = Block(None, runs, disturbance=self.disturbances.end(series.sharing == "mps"))
            series = replace(series, blocks=(*series.blocks, block))
            if time_alone(series)[1] == TOO_SHORT:
                break
            for neighbour in neighbours:
                if any(each.name == neighbour.name and each.problem for each in series.neighbours):
                    continue
                if user := self.disturbances.other_user:
                    problem = f"not run, as it would slow a process of {user} that gpushare does not schedule"
                    series = _amended(series, neighbour.name, problem=problem)
                else:
                    self.progress.show(f"{stage}: {series.name} beside {neighbour.name}")
                    series = self._beside(series, timer, neighbour, seconds)
        return series

    def _beside(self, series: Series, timer: Timer, neighbour: Neighbour, seconds: float) -> Series:
        self.disturbances.begin()
        try:
            unit = neighbour.start(LEAD_SHARE * seconds)
        except Unmeasurable as failure:
            return _amended(series, neighbour.name, problem=str(failure))
        try:
            runs = tuple(timer(seconds, FEWEST_RUNS))
        except Unmeasurable:
            # The neighbour's worker goes on to serve other workloads.
            with contextlib.suppress(Unmeasurable):
                neighbour.stop()
            raise
        if neighbour.name.startswith("bandwidth") and self.gauges.memory_utilization():
            self.memory_gauge_moves = True
        try:
            marks = neighbour.stop()
        except Unmeasurable as failure:
            return _amended(series, neighbour.name, problem=str(failure))
        before, during = rate(marks, 0, runs[0].began), rate(marks, runs[0].began, runs[-1].ended)
        disturbance = self.disturbances.end(series.sharing == "mps", neighbour.companions)
        block = Block(neighbour.name, runs, before, during, disturbance)
        return _amended(replace(series, blocks=(*series.blocks, block)), neighbour.name, unit=unit)


@contextlib.contextmanager
def open_profiler(progress: Progress) -> Iterator[Profiler]:
    """Every worker has gone when the block is left."""
    try:
        with contextlib.ExitStack() as cleanup:
            profiler = Profiler(cleanup, progress)
            wait_for_gpu()  # For what earlier cells left running.
            yield profiler
    except KeyboardInterrupt:
        raise Interrupted("Profiling was interrupted, and its neighbours have been stopped.") from None


def _amended(series: Series, name: str, **changes: str) -> Series:
    amended = (replace(each, **changes) if each.name == name else each for each in series.neighbours)
    return replace(series, neighbours=tuple(amended))
