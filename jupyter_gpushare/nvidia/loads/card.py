"""A context on the first GPU, with the stressors' code loaded. For child processes."""

import time
from collections.abc import Callable
from ctypes import byref, c_float, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cached_property, partial

from jupyter_gpushare.nvidia.driver import MULTIPROCESSORS, Driver, launch_arguments
from jupyter_gpushare.nvidia.loads.ptx import PTX, ROW_BYTES, THREADS_PER_BLOCK

LARGEST_COPY = 16 << 20
_CACHE_BYTES, _THREADS_PER_MULTIPROCESSOR = 38, 39
_NON_BLOCKING = 1
_SLEEPS_WHILE_WAITING = 1
# A sweep of several times the cache finds little of its data there.
_CACHES_PER_SWEEP = 4
_SMALLEST_SWEEP = 64 << 20
_TIMINGS = 3


class Card:
    def __init__(self) -> None:
        self.cuda = cuda = Driver()
        self._device, _ = cuda.use_device(0)
        module = cuda.handle("cuModuleLoadData", PTX)
        self.compute = cuda.handle("cuModuleGetFunction", module, b"stress_compute")
        self.bandwidth = cuda.handle("cuModuleGetFunction", module, b"stress_bandwidth")
        self.streams = [cuda.handle("cuStreamCreate", _NON_BLOCKING) for _ in range(2)]
        self._began, self._ended = self.event(), self.event()
        sweep = max(_CACHES_PER_SWEEP * self._attribute(_CACHE_BYTES), _SMALLEST_SWEEP)
        self.sweep_bytes = sweep - sweep % (2 * ROW_BYTES)
        self.sink = self.cuda.allocate(4)

    @cached_property
    def sweep(self) -> int:
        return self.cuda.allocate(self.sweep_bytes)

    @cached_property
    def copy_buffers(self) -> tuple[int, int]:
        """Pinned and device memory, each with room for a copy in either direction."""
        pinned = self.cuda.handle("cuMemAllocHost_v2", c_size_t(2 * LARGEST_COPY)).value or 0
        return pinned, self.cuda.allocate(2 * LARGEST_COPY)

    def blocks(self, waves: float) -> int:
        """One wave is as many as the card can run at once."""
        each = int(waves * self._attribute(_THREADS_PER_MULTIPROCESSOR)) // THREADS_PER_BLOCK
        return max(each, 1) * self._attribute(MULTIPROCESSORS)

    def launcher(self, function: c_void_p, blocks: int, *values: c_uint64 | c_uint32) -> Callable[[], None]:
        """Each launch passes what the values hold at that time."""
        arguments = launch_arguments(function, blocks, THREADS_PER_BLOCK, self.streams[0], values)
        launch = partial(self.cuda.call, "cuLaunchKernel", *arguments)
        vars(launch)["values"] = values  # The arguments point into them, and would not keep them alive.
        return launch

    def copy(self, call: str, target: int, source: int, size: int, stream: int = 0) -> None:
        self.cuda.call(call, c_uint64(target), c_uint64(source), c_size_t(size), self.streams[stream])

    def event(self) -> c_void_p:
        return self.cuda.handle("cuEventCreate", _SLEEPS_WHILE_WAITING)

    def drain(self) -> None:
        self.cuda.call("cuCtxSynchronize")

    def gpu_seconds(self, submit: Callable[[], None]) -> float:
        """The best of a few tries, by the GPU's clock."""
        tries, milliseconds = [], c_float()
        for _ in range(_TIMINGS):
            self.cuda.call("cuEventRecord", self._began, self.streams[0])
            submit()
            self.cuda.call("cuEventRecord", self._ended, self.streams[0])
            self.drain()
            self.cuda.call("cuEventElapsedTime", byref(milliseconds), self._began, self._ended)
            tries.append(milliseconds.value / 1000)
        return min(tries)

    def host_seconds(self, submit: Callable[[], None]) -> float:
        """The best of a few tries, from the first call until the GPU is done."""
        tries = []
        for _ in range(_TIMINGS):
            began = time.perf_counter()
            submit()
            self.drain()
            tries.append(time.perf_counter() - began)
        return min(tries)

    def _attribute(self, number: int) -> int:
        return self.cuda.attribute(number, self._device)
