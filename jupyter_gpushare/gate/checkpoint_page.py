"""The page of the barrier that keeps a checkpointed process out of the driver. See csrc/base/checkpoint.h."""

import ctypes
import mmap
import os

from jupyter_gpushare.model.host.linux import memory_file

_OPEN = 0


class _Fields(ctypes.Structure):
    _fields_ = (("state", ctypes.c_uint32), ("waiters", ctypes.c_uint32))


class CheckpointPage:
    def __init__(self, file: int | None = None) -> None:
        """A new one, or that of the kernel whose file this process has inherited."""
        if file is None:
            file = memory_file("gpushare-checkpoint")
            os.ftruncate(file, ctypes.sizeof(_Fields))
        self.file = file
        self.fields = _Fields.from_buffer(mmap.mmap(file, ctypes.sizeof(_Fields)))

    @property
    def has_waiters(self) -> bool:
        return bool(self.fields.waiters)

    def open(self) -> None:
        """Only while the process is sure to be running."""
        self.fields.state = _OPEN
