"""As much of PyTorch as the harness itself calls, in driver calls. The stand-ins import it as `torch`."""

from __future__ import annotations

import functools
from ctypes import byref, c_float, c_void_p
from types import SimpleNamespace

from jupyter_gpushare.simulator.program import Gpu

gpu = functools.cache(Gpu)


class Event:
    def __init__(self, enable_timing: bool) -> None:
        self.handle = c_void_p()
        gpu().call("cuEventCreate", byref(self.handle), 0)

    def record(self) -> None:
        gpu().call("cuEventRecord", self.handle, None)

    def synchronize(self) -> None:
        gpu().call("cuEventSynchronize", self.handle)

    def elapsed_time(self, end: Event) -> float:
        milliseconds = c_float()
        gpu().call("cuEventElapsedTime", byref(milliseconds), self.handle, end.handle)
        return milliseconds.value


def manual_seed(seed: int) -> None:
    """Nothing here is random."""


def spin(seconds: float, launches: int, waits: bool) -> None:
    for _ in range(launches):
        gpu().spin(seconds)
        if waits:
            gpu().synchronize()


cuda = SimpleNamespace(Event=Event, synchronize=lambda: gpu().synchronize())
