"""One part's kernels, with the workloads loaded."""

from __future__ import annotations

from benchmarks.common.machine import Machine
from benchmarks.common.rig import ATTACH, KEEP_GATE_OUT, BenchmarkRig, check_gate
from jupyter_gpushare.model.errors import SetupError
from jupyter_gpushare.model.status.snapshot import KernelStatus
from jupyter_gpushare.rig.notebook import Notebook

START_UP_SECONDS = 120


class Kernel(Notebook):
    def __init__(self, rig: BenchmarkRig, is_gated: bool) -> None:
        super().__init__(rig.kernel_env())
        self._rig, self.is_gated = rig, is_gated

    def row(self) -> KernelStatus:
        [row] = [row for row in self._rig.snapshot().kernels if row.pid == self.pid]
        return row


class ParkingRig(BenchmarkRig):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine.gpu_uuid)
        self.machine = machine
        # cuBLAS is deterministic only with fixed workspaces.
        self.env |= {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "OMP_NUM_THREADS": "1"}

    def start(self, gated: int = 0, plain: int = 0, then: str = "") -> list[Kernel]:
        """Kernels that have a context and `work`, started side by side. The gated ones come first."""
        kernels = [self.own(Kernel(self, number < gated)) for number in range(gated + plain)]
        load = f"from benchmarks.parking import {self.machine.workloads} as work\nwork.start()\n{then}"
        cells = [
            kernel.submit(f"{ATTACH if kernel.is_gated else KEEP_GATE_OUT}\n{load}") for kernel in kernels
        ]
        for kernel, cell in zip(kernels, cells, strict=True):
            kernel.succeeded(cell, START_UP_SECONDS)
            if not kernel.is_gated:
                check_gate(kernel, False)
            elif not kernel.row().gated:
                raise SetupError(f"A kernel attached without a gate: {cell.stream}")
        return kernels
