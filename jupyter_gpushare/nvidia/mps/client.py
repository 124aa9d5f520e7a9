"""The child process that tries being an MPS client, and prints what it got. It gives the GPU no work."""

import contextlib
import ctypes
import json
import os
import socket
import sys

from jupyter_gpushare.nvidia import driver

_MULTIPROCESSOR_COUNT = 16


def main() -> None:
    cuda, version = ctypes.CDLL(driver.LIBRARY), ctypes.c_int()
    cuda.cuDriverGetVersion(ctypes.byref(version))
    code, devices = cuda.cuInit(0), []
    for ordinal, uuid in enumerate(driver.started_devices() or ()):
        count, total, free = ctypes.c_int(), ctypes.c_size_t(), ctypes.c_size_t()
        cuda.cuDeviceTotalMem_v2(ctypes.byref(total), ordinal)
        if "--context" in sys.argv:
            context = ctypes.c_void_p()
            code = (
                code
                or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), ordinal)
                or cuda.cuCtxSetCurrent(context)
                or cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(ctypes.c_size_t()))
            )
        cuda.cuDeviceGetAttribute(ctypes.byref(count), _MULTIPROCESSOR_COUNT, ordinal)
        devices.append(
            {"uuid": uuid, "multiprocessors": count.value, "total": total.value, "free": free.value}
        )
    is_client = driver.is_mps_client()
    if is_client is None and _is_connected_to_a_daemon():
        is_client = True
    json.dump(
        {"code": code, "version": version.value, "is_client": is_client, "devices": devices}, sys.stdout
    )


def _is_connected_to_a_daemon() -> bool:
    """For drivers that are too old to say. Only a client has a connected packet socket."""
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(int(name))) as connection:
            if connection.type == socket.SOCK_SEQPACKET and connection.getpeername() is not None:
                return True
    return False
