"""Notes the use of memory as time passes. It reads the gates' pages, so it costs the broker nothing."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass

import psutil

from benchmarks.classroom.kernels import Kernel
from jupyter_gpushare.gate.pages import host_room

INTERVAL_SECONDS = 0.5


@dataclass(frozen=True)
class Reading:
    at: float
    kernels_parked: int
    resident: int
    parked: int
    host_spare: int
    host_free: int
    cpu_percent: float


class Monitor(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.kernels: list[Kernel] = []
        self.readings: list[Reading] = []
        self._ending = threading.Event()

    def run(self) -> None:
        while not self._ending.wait(INTERVAL_SECONDS):
            seen = [look for kernel in list(self.kernels) if (look := kernel.gate.look())]
            self.readings.append(
                Reading(
                    time.time(),
                    sum(look.is_away for look in seen),
                    sum(look.resident for look in seen),
                    sum(look.parked for look in seen),
                    sum(look.host_spare for look in seen),
                    host_room(),
                    psutil.cpu_percent(),
                )
            )

    def stop(self) -> None:
        self._ending.set()
        self.join()
