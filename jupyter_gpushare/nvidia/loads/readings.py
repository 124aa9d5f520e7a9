"""What a measuring process asks of NVML and the driver beyond the status. An unknown reading is None."""

import contextlib
import ctypes
from collections.abc import Callable
from typing import Any

import pynvml
from msgspec import Struct

from jupyter_gpushare.nvidia import driver
from jupyter_gpushare.nvidia.nvml import Nvml

_KILOBYTE = 1024
# A desktop drawn on the card is nearly always a little active.
_LEAST_ACTIVE_PERCENT = 3


class Activity(Struct, frozen=True):
    """The whole card's. All but the last are percentages."""

    utilization: float | None = None
    """Of the time, in which anything ran."""
    memory_utilization: float | None = None
    """Of the time, in which its memory was read or written. Nearly every card gives these two."""
    sm_activity: float | None = None
    tensor_activity: float | None = None
    dram_activity: float | None = None
    pcie_bytes_per_second: float | None = None
    """In the busier direction."""


class Gauges:
    def __init__(self, uuid: str) -> None:
        self._uuid, self._nvml = uuid, Nvml()
        self._nvml.read(details=False)
        self._card = _ask(pynvml.nvmlDeviceGetHandleByUUID, uuid)

    def close(self) -> None:
        self._nvml.close()

    def activity(self) -> Activity:
        """It takes about 40 ms, in which the bus is watched."""
        card = next((gpu for gpu in self._nvml.read().gpus if gpu.uuid == self._uuid), None)
        if card is None or self._card is None:
            return Activity()
        memory = self.memory_utilization()
        directions = pynvml.NVML_PCIE_UTIL_RX_BYTES, pynvml.NVML_PCIE_UTIL_TX_BYTES
        traffic = [_ask(pynvml.nvmlDeviceGetPcieThroughput, self._card, way) for way in directions]
        pcie = None if None in traffic else max(traffic) * _KILOBYTE
        return Activity(
            card.utilization, memory, card.sm_activity, card.tensor_activity, card.dram_activity, pcie
        )

    def memory_utilization(self) -> int | None:
        rates = self._card and _ask(pynvml.nvmlDeviceGetUtilizationRates, self._card)
        return rates.memory if rates else None

    def active_since(self, calendar_seconds: float) -> set[int] | None:
        """The processes that have used the card since then. MPS clients appear as their server."""
        if self._card is None:
            return None
        since = int(calendar_seconds * 1e6)
        try:
            samples = pynvml.nvmlDeviceGetProcessUtilization(self._card, since)
        except pynvml.NVMLError as error:
            return set() if error.value == pynvml.NVML_ERROR_NOT_FOUND else None
        return {
            each.pid for each in samples if each.smUtil >= _LEAST_ACTIVE_PERCENT and each.timeStamp >= since
        }

    def driver_version(self) -> str | None:
        version: str | None = _ask(pynvml.nvmlSystemGetDriverVersion)
        return version


def wait_for_gpu() -> None:
    """Wait for all of this process's GPU work, and leave the thread's context as it was."""
    cuda, count, context = driver.loaded_driver(), ctypes.c_int(), ctypes.c_void_p()
    if cuda is None or cuda.cuDeviceGetCount(ctypes.byref(count)) != driver.SUCCESS:
        return
    cuda.cuCtxGetCurrent(ctypes.byref(context))
    if context and count.value == 1:
        cuda.cuCtxSynchronize()  # The usual case, kept short because it is part of every run's time.
        return
    try:
        driver.finish_work(also_in=context.value)
    finally:
        cuda.cuCtxSetCurrent(context)


def _ask(query: Callable[..., Any], *arguments: object) -> Any:
    with contextlib.suppress(pynvml.NVMLError):
        return query(*arguments)
    return None
