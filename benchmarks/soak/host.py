"""The machine under test: its GPUs, disk, settings and broker."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Iterable

import psutil

from benchmarks.common.machine import find_gpu
from benchmarks.common.rig import BenchmarkRig
from benchmarks.common.sizes import MIB
from benchmarks.soak.disk import Disk
from jupyter_gpushare.client.calls import call
from jupyter_gpushare.model.errors import BrokerError
from jupyter_gpushare.model.host.paths import RUNTIME_VARIABLE
from jupyter_gpushare.model.host.peers import peer_of
from jupyter_gpushare.model.protocol.messages import Act, Done, Hint, encode
from jupyter_gpushare.simulator.machine import MAX_GPUS, SimulatedMachine

# A real driver takes some tens of MiB as it pleases, which must not decide who fits.
SIMULATED_UNIT, REAL_UNIT = 16 * MIB, 192 * MIB
SIMULATED_STACK = 4 * MIB
# So that queues form, and turns pass, within seconds.
SETTINGS = {"slots_per_gpu": 2, "memory_turn_seconds": 1, "aging_seconds": 2}


class Host(BenchmarkRig):
    def __init__(self, real_gpu: int | None) -> None:
        found = None if real_gpu is None else find_gpu(real_gpu)
        super().__init__()
        self.env.pop("CUDA_VISIBLE_DEVICES", None)
        self.configure(SETTINGS)
        self.disk: Disk | None = None
        self.machine: SimulatedMachine | None = None
        self.gpus_to_lose: list[str] = []
        """Those that only one victim uses, the present one first."""
        self.filler_pid: int | None = None
        if found:
            self.unit, (self.gpu, self.description) = REAL_UNIT, found
        else:
            self.disk = Disk(self.runtime)
            self.callback(self.disk.close)
            # Its lock is on that disk.
            self.callback(self.stop_broker)
            self.machine = self.simulate(MAX_GPUS, 1024 * MIB, stack=SIMULATED_STACK)
            self.gpu, *self.gpus_to_lose = self.machine.uuids
            self.unit, self.description = SIMULATED_UNIT, {"GPU": "simulated", "full disk": str(self.disk)}

    def broker(self) -> psutil.Process | None:
        """By its socket, which names it even while it is stopped, or had no room to write its number."""
        with contextlib.suppress(BrokerError, psutil.NoSuchProcess), self.connect() as connection:
            return psutil.Process(peer_of(connection).pid)
        return None

    def park(self, kernel_id: str, seconds: float) -> str:
        return call(self.connect(), Act(kernel_id, "park"), Done, seconds).outcome

    def hint(self, kernel_ids: Iterable[str]) -> None:
        with contextlib.suppress(BrokerError, OSError), self.connect() as connection:
            connection.sendall(b"".join(encode(Hint(each)) for each in kernel_ids), socket.MSG_NOSIGNAL)

    def processes(self) -> list[psutil.Process]:
        """All that the soak has started, and all that they have, but for the filler."""
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get(RUNTIME_VARIABLE) == str(self.runtime)
            and process.pid != self.filler_pid
        ]
