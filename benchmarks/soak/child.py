"""A kernel's child, which opens one of the kernel's blocks by CUDA IPC when asked, and checks it."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import json
import socket
import subprocess
import sys
import time
from ctypes import byref, c_uint64

from benchmarks.soak.blocks import Block, DataChanged
from jupyter_gpushare.simulator.program import DriverError, Gpu

OWN_BYTES = 2 << 20
LAZY_PEER_ACCESS = 1
LONGEST_MESSAGE = 4096


class Handle(ctypes.Structure):
    _fields_ = (("raw", ctypes.c_ubyte * 64),)


class ChildEnded(Exception):
    pass


class Child:
    """The kernel's end. The child leaves when this closes."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._serials = gpu, itertools.count()
        self._link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self.process = subprocess.Popen([sys.executable, "-m", __name__], stdin=theirs.fileno())

    def show(self, block: Block, seconds: float) -> None:
        """The child keeps it open for so long."""
        handle, serial = Handle(), next(self._serials)
        self._gpu.call("cuIpcGetMemHandle", byref(handle), c_uint64(block.address))
        request = [serial, bytes(handle).hex(), block.size, block.seed, block.most_changes, seconds]
        try:
            self._link.send(json.dumps(request).encode())
            # An interrupted cell leaves its answer behind.
            while (answer := json.loads(self._link.recv(LONGEST_MESSAGE) or b"null")) and answer[0] != serial:
                pass
        except ConnectionError:
            answer = None
        if not answer:
            raise ChildEnded
        if answer[1]:
            raise DataChanged(f"In the child: {answer[1]}")


def _check(gpu: Gpu, handle: str, size: int, seed: int, changes: int, seconds: float) -> None:
    address = c_uint64()
    opened = Handle.from_buffer_copy(bytes.fromhex(handle))
    gpu.call("cuIpcOpenMemHandle_v2", byref(address), opened, LAZY_PEER_ACCESS)
    try:
        block = Block(gpu, size, seed, address.value)
        block.least_changes = block.most_changes = changes
        time.sleep(seconds)
        block.check()
    finally:
        gpu.call("cuIpcCloseMemHandle", address)


def main() -> None:
    gpu = Gpu()
    own = Block(gpu, OWN_BYTES, seed=0)
    with socket.socket(fileno=sys.stdin.fileno()) as link, contextlib.suppress(ConnectionError):
        while message := link.recv(LONGEST_MESSAGE):
            serial, *request = json.loads(message)
            failure = None
            try:
                own.change()
                _check(gpu, *request)
                own.check()
            except (DataChanged, DriverError) as error:
                failure = str(error)
            link.send(json.dumps([serial, failure]).encode())


if __name__ == "__main__":
    main()
