"""The simulated `nvidia-cuda-mps-server`: a process that holds the daemon's cards."""

import ctypes
import os
import signal
import socket
from typing import NoReturn

from jupyter_gpushare.simulator.mps import wire
from jupyter_gpushare.simulator.mps.paths import SERVER_PROGRAM
from jupyter_gpushare.simulator.mps.process_title import set_process_title
from jupyter_gpushare.simulator.state_file import BUILT_LIBRARIES, MAX_GPUS


class GpuList(ctypes.Structure):
    """`struct gpu_list` in csrc/cuda/devices/visible.h."""

    _fields_ = (("count", ctypes.c_int32), ("gpus", ctypes.c_int32 * MAX_GPUS))


class Server:
    """`gpus` is empty if it could not start. `lifeline` becomes readable when it has died."""

    def __init__(self, user: str) -> None:
        self.user = user
        self.lifeline, far_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.pid = os.fork()
        if self.pid == 0:
            _serve(far_end)
        far_end.close()
        self.gpus = list(self.lifeline.recv(wire.LARGEST_PACKET))

    def stop(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        self.lifeline.close()


def _serve(lifeline: socket.socket) -> NoReturn:
    try:
        # The daemon's sockets and locks must end with the daemon.
        inherited = max(map(int, os.listdir("/proc/self/fd")))
        os.closerange(3, lifeline.fileno())
        os.closerange(lifeline.fileno() + 1, inherited + 1)
        set_process_title(SERVER_PROGRAM)
        held = GpuList()
        if ctypes.CDLL(str(BUILT_LIBRARIES / "cuda.so")).simulatorServeMps(ctypes.byref(held)) == 0:
            lifeline.send(bytes(held.gpus[: held.count]))
            lifeline.recv(1)
    finally:
        os._exit(0)
