"""A whole run: the baseline, one class with gpushare for both of its phases, and one without."""

from __future__ import annotations

import contextlib
import time
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import asdict
from typing import Any

import msgspec
import psutil

from benchmarks.classroom import alone, arrival, figures, lesson, plan
from benchmarks.classroom.kernels import ClassroomRig, Kernel, Training
from benchmarks.classroom.monitor import Monitor
from benchmarks.common.report import Report
from benchmarks.common.saved import write_whole
from jupyter_gpushare.gate.pages import host_room
from jupyter_gpushare.model.errors import BrokerError, SetupError
from jupyter_gpushare.model.values.sizes import format_size

NO_HINTS, HINTS, TIME_SLICING = PHASES = ("no-hints", "hints", "time-slicing")
TRAINER, ALONE = -1, -2


def is_full_size(chosen: plan.Plan, options: Namespace, workloads: str) -> bool:
    """Whether this is the class that the targets were set for, with default settings."""
    sizes = chosen.kernels, chosen.size, options.think, options.group
    full = plan.KERNELS, plan.SIZE, plan.THINK_SECONDS, plan.GROUP
    return sizes == full and workloads == "on_torch" and not options.set


class Classroom:
    def __init__(self, rig: ClassroomRig, options: Namespace) -> None:
        self._rig, self._options, self._began = rig, options, time.monotonic()
        self._monitor = Monitor()
        self._reports: dict[str, Report] = {}
        chosen = {name: value for name, value in vars(options).items() if name != "json"}
        self._document: dict[str, Any] = {"machine": rig.machine.description, "options": chosen}
        self._plan = self._fit()
        self._is_full_size = is_full_size(self._plan, options, rig.machine.workloads)

    @property
    def is_sound(self) -> bool:
        return all(report.is_sound for report in self._reports.values())

    def run(self, phases: Mapping[str, float]) -> None:
        """`phases` has the seconds of each."""
        self._monitor.start()
        self._rig.callback(self._monitor.stop)
        gated = {name: seconds for name, seconds in phases.items() if name != TIME_SLICING}
        numbers = [TRAINER, *range(self._plan.kernels)]
        baseline = self._rig.open([ALONE, TRAINER], is_gated=False)
        # The first group makes its imports meanwhile. Nothing else runs while the baseline is timed.
        opening = self._rig.open(numbers[: self._rig.group + 1], bool(gated))
        wait(opening)
        self._measure_alone(*(each.result() for each in baseline))
        opening += self._rig.open(numbers[len(opening) :], bool(gated))
        if gated:
            self._teach("gpushare", opening, self._plan.size, gated)
        if TIME_SLICING in phases:
            used = self._alone.free_bytes, self._alone.student_bytes, self._alone.trainer_bytes
            size = plan.largest_that_fits(self._plan, *used)
            opening = self._rig.open(numbers, is_gated=False) if gated else opening
            self._teach("no gpushare", opening, size, {TIME_SLICING: phases[TIME_SLICING]})

    def _fit(self) -> plan.Plan:
        machine, options = self._rig.machine, self._options
        free, card = machine.gpu_memory()
        if machine.is_simulated:
            chosen = plan.fit_simulator(options.kernels)
        else:
            chosen = plan.fit(card, psutil.virtual_memory().total, host_room(), options.kernels)
        chosen = plan.Plan(chosen.kernels, options.size or chosen.size, chosen.room)
        # A process that held less than a kernel's part would take most of that for its own context.
        if free > chosen.room + chosen.room // (chosen.kernels + 1):
            self._rig.fill(machine.gpu_uuid, chosen.room)
        print(
            f"{chosen.kernels} kernels of {format_size(chosen.size)} and a trainer, with "
            f"{format_size(machine.gpu_memory()[0])} of the card's {format_size(card)} free.",
            flush=True,
        )
        self._document["plan"] = asdict(chosen)
        return chosen

    def _measure_alone(self, student: Kernel, trainer: Kernel) -> None:
        with self._part("alone") as report:
            self._alone = found = alone.measure(self._rig, student, trainer, self._plan.size)
            for kind, code in found.code.items():
                report.note(f"{code}: {1000 * found.seconds(kind):.1f} ms")
            report.note(
                f"The trainer makes {found.steps_per_second:.1f} steps a second. With contexts and caches "
                f"it takes {format_size(found.trainer_bytes)}, "
                f"and a student {format_size(found.student_bytes)}.",
                **asdict(found),
            )

    def _teach(
        self, name: str, opening: Sequence[Future[Kernel]], size: int, phases: Mapping[str, float]
    ) -> None:
        """The first of `opening` is the trainer."""
        for each in opening:
            each.add_done_callback(self._watch)
        with self._part(f"{name}: start") as report:
            report.note(f"Each kernel has {format_size(size)}.", size=size)
            training = Training(self._rig, opening[0].result())
            kernels = arrival.start(self._rig, opening[1:], size, self._is_full_size, report)
            if not kernels:
                raise SetupError("No kernel started.")
        for phase, seconds in phases.items():
            if seconds:
                with self._part(phase) as report:
                    lost = self._lesson(phase, seconds, kernels, training, report)
                self._rig.end_kernels(lost)
                kernels = [kernel for kernel in kernels if kernel not in lost]
        with self._part(f"{name}: end") as report:
            failure = training.await_steps()
            report.check("the trainer still makes steps", not failure, failure or f"{training.steps()} steps")
            self._rig.end_kernels([training.kernel])
            arrival.check_data(self._rig, kernels, report)
        self._monitor.kernels = []
        self._rig.end_kernels(kernels)

    def _watch(self, opened: Future[Kernel]) -> None:
        if not opened.cancelled() and not opened.exception() and opened.result().is_gated:
            self._monitor.kernels.append(opened.result())

    def _lesson(
        self, phase: str, seconds: float, kernels: Sequence[Kernel], training: Training, report: Report
    ) -> list[Kernel]:
        seed, think, code = self._options.seed, self._options.think, self._alone.code
        clients = [lesson.Client(k, plan.turns(seed, k.number, think), code, phase == HINTS) for k in kernels]
        samples: list[lesson.Sample] = []
        report.figures["samples"] = samples
        lost = lesson.run(clients, training, seconds, self._rig.patience, samples)
        kept = training.steps_per_second() / self._alone.steps_per_second
        seconds_alone = {kind: self._alone.seconds(kind) for kind in code}
        figures.conclude(phase, samples, seconds_alone, self._is_full_size, report)
        report.note(f"The trainer kept {kept:.2f} of its throughput.", trainer_kept=kept)
        return lost

    @contextlib.contextmanager
    def _part(self, name: str) -> Iterator[Report]:
        """Whatever it has measured is saved, however it ends."""
        is_simulated, first = self._rig.machine.is_simulated, len(self._monitor.readings)
        label = " (simulated)" * is_simulated
        print(f"\n## {name}{label}, at {time.monotonic() - self._began:.0f} s", flush=True)
        self._reports[name] = report = Report(is_simulated, {"began": time.time()})
        try:
            yield report
        except BaseException as error:
            report.failure = f"{type(error).__name__}: {error}"
            raise
        finally:
            if readings := self._monitor.readings[first:]:
                parked, free = max(r.parked for r in readings), min(r.host_free for r in readings)
                report.note(
                    f"At most {format_size(parked)} was parked, "
                    f"and at least {format_size(free)} of host RAM free.",
                    peak_parked=parked,
                    least_host_free=free,
                )
            if self._options.json:
                self._save(report)

    def _save(self, latest: Report) -> None:
        if self._monitor.kernels:
            with contextlib.suppress(BrokerError):
                latest.figures["status"] = self._rig.snapshot()
                since = latest.figures["began"]
                latest.figures["history"] = [cell for cell in self._rig.history() if cell.began >= since]
        now = {"parts": self._reports, "memory": self._monitor.readings[:], "broker_log": self._rig.log()}
        write_whole(self._options.json, msgspec.to_builtins(self._document | now))
