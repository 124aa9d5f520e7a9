"""Owns one part's kernels, settings and broker."""

from __future__ import annotations

import json
import os
import signal
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.interference.rig import HAS_GATE
from benchmarks.parking.machine import Machine
from jupyter_gpushare.binding.status import read_status
from jupyter_gpushare.cli.launch.simulate import private_broker
from jupyter_gpushare.cli.notebook import Cell, Notebook
from jupyter_gpushare.client.actions import act
from jupyter_gpushare.model.config.settings import FILE_STEM
from jupyter_gpushare.model.errors import GpushareError, SetupError
from jupyter_gpushare.model.host.paths import RUNTIME_VARIABLE, log_path
from jupyter_gpushare.model.status.snapshot import KernelStatus

ROOT = Path(__file__).parents[2]
START_UP_SECONDS = 120
PARK_SECONDS = 30
ATTACH = "%load_ext jupyter_gpushare\n%gpushare attach"
KEEP_GATE_OUT = "import ctypes\nctypes.CDLL('libcuda.so.1')"


class Kernel(Notebook):
    pid = 0
    is_gated = False

    def row(self) -> KernelStatus:
        [row] = [row for row in read_status().kernels if row.pid == self.pid]
        return row

    def seconds(self, code: str) -> float:
        """From the request to the reply."""
        return duration(self.run(code))


class Rig(ExitStack):
    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self.machine = machine
        self.folder, inherited = self.enter_context(private_broker())
        self._runtime = Path(inherited[RUNTIME_VARIABLE])
        self._kernels: list[Kernel] = []
        self.callback(lambda: self.dismiss(self._kernels))
        self.env = {
            **{k: v for k, v in inherited.items() if k != "PYTHONSTARTUP" and not k.startswith("CUDA_MPS_")},
            "CUDA_VISIBLE_DEVICES": machine.gpu_uuid,
            "JUPYTER_CONFIG_DIR": str(self.folder),
            "JUPYTER_CONFIG_PATH": str(self.folder),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), inherited.get("PYTHONPATH")])),
            # cuBLAS is deterministic only with fixed workspaces.
            "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
            "OMP_NUM_THREADS": "1",
        }
        # This is how `act` and `read_status` find the broker.
        os.environ[RUNTIME_VARIABLE] = str(self._runtime)

    def configure(self, **settings: object) -> None:
        """The broker reads them when the first kernel attaches."""
        (self.folder / f"{FILE_STEM}.json").write_text(json.dumps({"GpuShare": settings}))

    def start(self, gated: int = 0, plain: int = 0, then: str = "") -> list[Kernel]:
        """Kernels that have a context and `work`, started side by side. The gated ones come first."""
        first = len(self._kernels)
        for number in range(gated + plain):
            # A profile each: no user's start-up files, and no waiting on a shared history database.
            self._kernels.append(Kernel({**self.env, "IPYTHONDIR": f"{self.folder}/ipython-{number}"}))
        kernels = self._kernels[first:]
        load = f"from benchmarks.parking import {self.machine.workloads} as work\nwork.start()\n{then}"
        cells = []
        for number, kernel in enumerate(kernels):
            kernel.pid, kernel.is_gated = kernel.evaluate("import os; os.getpid()"), number < gated
            cells.append(kernel.submit(f"{ATTACH if kernel.is_gated else KEEP_GATE_OUT}\n{load}"))
        for kernel, cell in zip(kernels, cells, strict=True):
            kernel.succeeded(cell, START_UP_SECONDS)
            if kernel.is_gated and not kernel.row().gated:
                raise SetupError(f"A kernel attached without a gate: {cell.stream}")
            if not kernel.is_gated and kernel.evaluate(HAS_GATE):
                raise SetupError("The gate is loaded in every kernel. Run `jupyter gpushare disable` first.")
        return kernels

    def dismiss(self, kernels: Iterable[Kernel]) -> None:
        leaving = list(kernels)
        self._kernels = [kernel for kernel in self._kernels if kernel not in leaving]
        # Threads, because each takes a while to give its memory back.
        with ThreadPoolExecutor(max_workers=max(len(leaving), 1)) as pool:
            list(pool.map(Kernel.close, leaving))

    def describe(self) -> str:
        try:
            status = read_status()
            lines = [*map(repr, (*status.gpus, *status.kernels, *status.queue))]
        except GpushareError as error:
            lines = [f"No status: {error}"]
        log = log_path(self._runtime)
        return "\n".join([*lines, log.read_text(errors="replace")[-3000:] if log.exists() else ""])


def duration(cell: Cell) -> float:
    assert cell.seconds is not None
    return cell.seconds


def park_from_outside(kernel_id: str) -> str:
    """`act` alone would wait ten minutes."""

    def give_up(*_: object) -> None:
        raise RuntimeError(f"A park had not ended after {PARK_SECONDS} s.")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(PARK_SECONDS)
    try:
        return act(kernel_id, "park")
    finally:
        signal.alarm(0)
