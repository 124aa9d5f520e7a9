"""The measurements: foregrounds and backgrounds alone, then every pair and a group in each mode."""

from __future__ import annotations

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.interference import workloads
from benchmarks.interference.figures import Window
from benchmarks.interference.modes import ALONE, Mode
from benchmarks.interference.pool import WorkerPool
from benchmarks.interference.results import BackgroundAlone, BackgroundRun, GroupRun, Results
from benchmarks.interference.worker import Worker
from jupyter_gpushare.model.errors import GpushareError

# The scheduler needs three protected runs of a cell, and then one beside the background on trial.
LEARNING_CELLS = 4
# For the background to come back, as it does before a measured cell.
LEARNING_PAUSE_SECONDS = 0.05
# A cell slowed twentyfold takes seconds, so a window that overruns this many times settles for fewer.
OVERRUN = 4
FEWEST_CELLS = 3
# Every slowdown is divided by the time alone, so that gets more samples.
ALONE_EFFORT = 1.5
# For the launch queue to fill, and the GPU's clocks to settle under load.
SETTLE_SECONDS = 1.0
# For the step under way at the last window's end to be launched in full.
TAIL_SECONDS = 0.2


@dataclass(frozen=True)
class Plan:
    seconds: float
    cells: int
    """A window lasts until it has both."""
    pauses: Callable[[str], Iterator[float]]
    """For a foreground's name, in units of its time alone."""
    pairs: bool = True
    group: bool = False


class Experiment:
    def __init__(self, pool: WorkerPool, results: Results, plan: Plan, json_path: Path | None) -> None:
        self._pool = pool
        self._results = results
        self._plan = plan
        self._json_path = json_path
        self._began = time.monotonic()

    def run(self, modes: list[Mode]) -> None:
        """Measure `modes`, of which the first is ALONE. One that fails does not cost the later ones."""
        self._say("starting kernels")
        # All imports happen now, where they disturb no measurement.
        self._pool.start(modes)
        for position, mode in enumerate(modes):
            remaining = modes[position + 1 :]
            try:
                self._measure(mode)
            except (GpushareError, TimeoutError) as error:
                self._say(f"{mode.name}: failed: {error}")
                self._results.failed[mode.name] = str(error)
                self._save()
                if mode is ALONE:
                    return
                # Its kernels may be in any state, so a later mode that shares them starts new ones.
                remaining = [later for later in remaining if later.foreground is not mode.foreground]
            self._pool.keep_only(remaining)
        self._say("done")

    def _measure(self, mode: Mode) -> None:
        self._say(f"{mode.name}: preparing")
        self._pool.prepare(mode)
        if mode is ALONE:
            self._measure_alone()
            return
        for background in self._pool.backgrounds(mode) if self._plan.pairs else ():
            self._measure_beside(mode, background)
        if self._plan.group:
            self._measure_group(mode)

    def _measure_alone(self) -> None:
        for foreground in self._pool.foregrounds(ALONE):
            window = self._time_cells(foreground, alone=None)
            self._results.foregrounds_alone[foreground.workload.name] = window
            self._say(f"alone: {foreground.workload.name} takes {window.median * 1000:.1f} ms")
        for background in self._pool.backgrounds(ALONE):
            self._start([background])
            start = time.perf_counter()
            background.keep_running(self._plan.seconds)
            window = Window(start, time.perf_counter(), [])
            run = BackgroundAlone(self._stop(background), window)
            self._results.backgrounds_alone[background.workload.name] = run
            self._say(f"alone: {background.workload.name} makes {run.steps_per_second:.2f} steps a second")
        self._save()

    def _measure_beside(self, mode: Mode, background: Worker) -> None:
        self._start([background])
        if mode.ranks_by_usage:
            self._pool.wait_until_long_running(background)
        windows = {}
        for foreground in self._pool.foregrounds(mode):
            name = foreground.workload.name
            learning = self._teach(mode, foreground)
            window = self._time_cells(foreground, self._results.foregrounds_alone[name])
            windows[name] = replace(
                window, learning_seconds=learning, decision=self._pool.decision(background)
            )
        run = BackgroundRun(self._stop(background), windows)
        self._results.shared.setdefault(mode.name, {})[background.workload.name] = run
        self._save()
        for pair in self._results.pairs(mode.name)[-len(windows) :]:
            self._say(
                f"{mode.name}: {pair.name}: median {pair.median_slowdown:.2f}, "
                f"p95 {pair.p95_slowdown:.2f}, kept {pair.kept:.2f}, "
                f"of the time left {pair.kept_of_left:.2f}, {pair.samples} cells"
            )

    def _measure_group(self, mode: Mode) -> None:
        backgrounds = self._pool.all_backgrounds(mode)
        foregrounds = self._pool.foregrounds(mode)[: workloads.GROUP_FOREGROUNDS]
        self._start(backgrounds)
        for background in backgrounds if mode.ranks_by_usage else ():
            self._pool.wait_until_long_running(background)
        for foreground in foregrounds:
            self._teach(mode, foreground)
        unfinished = set(foregrounds)

        def time_cells(foreground: Worker) -> tuple[str, Window]:
            name = foreground.workload.name
            try:
                return name, self._time_cells(foreground, self._results.foregrounds_alone[name], unfinished)
            finally:
                unfinished.clear()

        with ThreadPoolExecutor(len(foregrounds)) as threads:
            windows = dict(threads.map(time_cells, foregrounds))
        step_times = {background.workload.name: self._stop(background) for background in backgrounds}
        self._results.groups[mode.name] = GroupRun(step_times, windows)
        self._save()
        medians = ", ".join(f"{name} takes {window.median * 1000:.0f} ms" for name, window in windows.items())
        self._say(
            f"{mode.name}: group: {medians}, kept {sum(self._results.group_shares(mode.name).values()):.2f}"
        )

    def _teach(self, mode: Mode, foreground: Worker) -> list[float]:
        seconds = []
        for _ in range(LEARNING_CELLS if mode.tolerance > 1 else 0):
            time.sleep(LEARNING_PAUSE_SECONDS)
            seconds.append(foreground.time(foreground.workload.work))
        return seconds

    def _time_cells(
        self, foreground: Worker, alone: Window | None, unfinished: set[Worker] | None = None
    ) -> Window:
        """Pause and run the cell in turn. With no baseline yet, its own times so far scale the pauses.

        Foregrounds that share `unfinished` all go on until each has had enough.
        """
        code = foreground.workload.work
        effort = 1 if alone else ALONE_EFFORT
        unit = alone.median if alone else foreground.time(code)
        pauses = self._plan.pauses(foreground.workload.name)
        unfinished = {foreground} if unfinished is None else unfinished
        cells: list[float] = []
        ends = []
        start = time.perf_counter()
        while unfinished:
            time.sleep(next(pauses) * unit)
            began = time.perf_counter()
            cells.append(foreground.time(code))
            ends.append(began + cells[-1])
            if not alone:
                unit = statistics.median(cells)
            if self._enough(len(cells) / effort, (time.perf_counter() - start) / effort):
                unfinished.discard(foreground)
        return Window(start, time.perf_counter(), cells, ends)

    def _enough(self, cells: float, seconds: float) -> bool:
        if seconds >= OVERRUN * self._plan.seconds:
            return cells >= FEWEST_CELLS
        return seconds >= self._plan.seconds and cells >= self._plan.cells

    def _start(self, backgrounds: Sequence[Worker]) -> None:
        for background in backgrounds:
            background.submit(workloads.endless_cell(background.workload))
        backgrounds[-1].keep_running(SETTLE_SECONDS)

    def _stop(self, background: Worker) -> list[float]:
        background.keep_running(TAIL_SECONDS)
        background.interrupt()
        background.finish()
        step_times: list[float] = json.loads(background.evaluate(workloads.STEP_TIMES))
        return step_times

    def _save(self) -> None:
        if self._json_path:
            self._results.save(self._json_path)

    def _say(self, text: str) -> None:
        print(f"[{time.monotonic() - self._began:5.1f} s] {text}", file=sys.stderr, flush=True)
