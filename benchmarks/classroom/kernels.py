"""The students' kernels and the trainer's."""

from __future__ import annotations

import ast
import resource
import time
from argparse import Namespace
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import psutil

from benchmarks.common.machine import Machine
from benchmarks.common.rig import ATTACH, KEEP_GATE_OUT, BenchmarkRig, check_gate, without_colours
from benchmarks.common.states import StateReader
from benchmarks.parking.workloads import STEPS_FILE
from jupyter_gpushare.client.calls import call
from jupyter_gpushare.model.protocol.messages import MOST_RECORDS, GetHistory, HistoryReply
from jupyter_gpushare.model.status.records import CellRecord
from jupyter_gpushare.rig.notebook import Cell, CellFailed, Notebook

IMPORT_SECONDS = 120
LOOK_SECONDS = 0.1
# Each kernel's client has a few sockets and threads.
MOST_FILES = 8192
TYPED = "pri"


class Kernel(Notebook):
    def __init__(self, rig: BenchmarkRig, number: int, is_gated: bool) -> None:
        super().__init__(rig.kernel_env())
        self.number, self.is_gated, self.gate = number, is_gated, StateReader(self.pid)
        self.checksum: str | None = None
        """Of its data at the start."""

    def has_died(self) -> bool:
        try:
            return psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    def outcome(self, cell: Cell, patience: float) -> str | None:
        """Waits until the cell is that old. None if it has succeeded, and otherwise what went wrong."""
        while not self.poll(cell, LOOK_SECONDS):
            if self.has_died():
                return f"The kernel died. {cell.stream}"
            if time.perf_counter() - cell.submitted > patience:
                return f"No reply in {patience:g} s. {cell.stream} {cell.displays[-1:]}"
        if cell.status == "ok":
            return None
        return without_colours("\n".join([cell.stream, *cell.traceback[-2:]])).strip() or "The cell failed."


def value_of(cell: Cell) -> Any:
    return ast.literal_eval(cell.result or "None")


class ClassroomRig(BenchmarkRig):
    def __init__(self, machine: Machine, options: Namespace, hints: bool) -> None:
        super().__init__(machine.gpu_uuid)
        self.machine, self.group, self.patience = machine, options.group, options.patience
        self._hints = hints
        self.configure(dict(options.set))
        # The trainer's cuBLAS is deterministic only with fixed workspaces.
        self.env |= {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "OMP_NUM_THREADS": "1"}
        files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, min(most, MOST_FILES)), most))
        # Two more, for the trainer and for the kernel that is timed alone.
        self._importers = ThreadPoolExecutor(self.group + 2)
        self.callback(self._importers.shutdown, cancel_futures=True)

    def open(self, numbers: Sequence[int], is_gated: bool) -> list[Future[Kernel]]:
        """Kernels that have made their imports, and have not touched the GPU."""
        return [self._importers.submit(self._open, number, is_gated) for number in numbers]

    def history(self) -> tuple[CellRecord, ...]:
        return call(self.connect(), GetHistory(MOST_RECORDS), HistoryReply).cells

    def _open(self, number: int, is_gated: bool) -> Kernel:
        kernel, workloads = self.own(Kernel(self, number, is_gated)), self.machine.workloads
        cell = kernel.submit(
            f"{ATTACH if is_gated else KEEP_GATE_OUT}\n"
            f"from benchmarks.classroom.{workloads} import Student\n"
            f"from benchmarks.parking.{workloads} import Trainer\n"
            "from benchmarks.parking.workloads import train_until_stopped"
        )
        if error := kernel.outcome(cell, IMPORT_SECONDS):
            raise CellFailed(error)
        check_gate(kernel, is_gated)
        if is_gated and self._hints:
            # A kernel's first completion loads the completer, which takes a second.
            kernel.wait(kernel.complete(TYPED), IMPORT_SECONDS)
        return kernel


class Training:
    """The trainer's one endless cell."""

    AWAITED_STEPS = 20

    def __init__(self, rig: ClassroomRig, kernel: Kernel) -> None:
        self.kernel, folder = kernel, rig.new_folder("training")
        self._log = folder / STEPS_FILE
        self._log.touch()
        self._cell = kernel.submit(f"train_until_stopped(Trainer(0), {str(folder)!r})")
        self._patience = rig.patience
        if failure := self.await_steps():
            raise CellFailed(f"The trainer did not start: {failure}")

    def steps(self) -> int:
        return self._log.stat().st_size

    def mark(self) -> None:
        self._marked = self.steps(), time.perf_counter()

    def steps_per_second(self) -> float:
        """Since the mark."""
        steps, began = self._marked
        return (self.steps() - steps) / (time.perf_counter() - began)

    def await_steps(self) -> str | None:
        """None once it has made more steps, and otherwise what went wrong."""
        before, deadline = self.steps(), time.monotonic() + self._patience
        while (made := self.steps() - before) < self.AWAITED_STEPS:
            time.sleep(LOOK_SECONDS)
            if self.kernel.poll(self._cell, 0) or self.kernel.has_died():
                return self.kernel.outcome(self._cell, 0) or "Its cell ended."
            if time.monotonic() > deadline:
                return f"It made {made} steps in {self._patience:g} s."
        return None
