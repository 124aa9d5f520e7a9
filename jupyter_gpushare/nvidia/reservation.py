"""Takes room on GPUs for real. That needs no context, so it costs no room of its own."""

import contextlib
import struct
from collections.abc import Iterator, Mapping
from ctypes import c_size_t, c_uint64

from jupyter_gpushare.nvidia.driver import OUT_OF_MEMORY, Driver, DriverError

GRANULE = 2 << 20
_PINNED, _ON_DEVICE = 1, 1


@contextlib.contextmanager
def reserved(sizes: Mapping[str, int]) -> Iterator[bool]:
    """Holds so many bytes on each GPU, named by UUID, for the block. False if one is out of memory.

    A GPU that fails in another way, or is hidden from this process, is passed over.
    """
    cuda, has_room = Driver(), True
    with contextlib.ExitStack() as held:
        for device in cuda.start():
            if size := sizes.get(cuda.uuid(device), 0) // GRANULE * GRANULE:
                properties = struct.pack("4i16x", _PINNED, 0, _ON_DEVICE, device)
                try:
                    handle = cuda.handle("cuMemCreate", c_size_t(size), properties, c_uint64())
                    held.callback(cuda.call, "cuMemRelease", handle)
                except DriverError as error:
                    has_room &= error.code != OUT_OF_MEMORY
        yield has_room
