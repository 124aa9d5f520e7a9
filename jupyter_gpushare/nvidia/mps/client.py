"""Tries being an MPS client, and returns what it got. It gives the GPU no work. For a bare child."""

import contextlib
import os
import socket
from typing import NamedTuple

from jupyter_gpushare.nvidia.driver import MULTIPROCESSORS, SUCCESS, Driver, DriverError


class TrialDevice(NamedTuple):
    uuid: str
    multiprocessors: int
    total: int
    free: int
    """0 unless a context was made."""


class Trial(NamedTuple):
    code: int
    version: int
    """The driver's CUDA version, as 13000."""
    is_client: bool | None
    devices: tuple[TrialDevice, ...]

    @property
    def uuids(self) -> list[str]:
        return [device.uuid for device in self.devices]


def connect(with_context: bool) -> Trial:
    cuda, code, devices = Driver(), SUCCESS, []
    version = cuda.number("cuDriverGetVersion")
    try:
        cuda.call("cuInit", 0)
        for ordinal, device in enumerate(cuda.devices()):
            free = 0
            if with_context:
                cuda.use_device(ordinal)
                free = cuda.free_memory()
            total = cuda.handle("cuDeviceTotalMem_v2", device).value or 0
            devices.append(
                TrialDevice(cuda.uuid(device), cuda.attribute(MULTIPROCESSORS, device), total, free)
            )
    except DriverError as error:
        code = error.code
    is_client = cuda.uses_mps(0)
    if is_client is None and _is_connected_to_a_daemon():
        is_client = True
    return Trial(code, version, is_client, tuple(devices))


def _is_connected_to_a_daemon() -> bool:
    """For drivers that are too old to say. Only a client has a connected packet socket."""
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(int(name))) as connection:
            if connection.type == socket.SOCK_SEQPACKET and connection.getpeername() is not None:
                return True
    return False
