"""Legacy IPC, for the cells of a sender or a receiver."""

import ctypes
from ctypes import byref, c_size_t, c_uint64

from tests.gate.memory.cells import ask, child, gpu, made


class Handle(ctypes.Structure):
    _fields_ = (("raw", ctypes.c_ubyte * 64),)


def export(address):
    handle = Handle()
    gpu.call("cuIpcGetMemHandle", byref(handle), c_uint64(address))
    return bytes(handle)


def receive(handle):
    return made("cuIpcOpenMemHandle_v2", Handle.from_buffer_copy(handle), 1)


def close(address):
    gpu.call("cuIpcCloseMemHandle", c_uint64(address))


def extent(address):
    start, size = c_uint64(), c_size_t()
    gpu.call("cuMemGetAddressRange_v2", byref(start), byref(size), c_uint64(address))
    return start.value, size.value


def helper():
    """A function that evaluates an expression in a new child."""
    process = child(f"globals().update(vars(__import__({__name__!r}, fromlist='*')))")
    return lambda expression: eval(ask(process, expression))
