"""What the cells of these tests have to hand. It is imported inside attached processes."""

import ctypes
import functools
import os
import random
import struct
import subprocess
import sys
import tempfile
import threading
import time
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

from jupyter_gpushare.simulator.program import DriverError, Gpu

MIB = 1 << 20
GRANULE = 2 * MIB
WORDS = 16


class _LazyGpu:
    @functools.cached_property
    def real(self):
        return Gpu()

    def __getattr__(self, name):
        return getattr(self.real, name)


gpu = _LazyGpu()


def allocate(size):
    """As frameworks do, it tries once more after a refusal. The size is in MiB."""
    try:
        return gpu.allocate(int(size * MIB))
    except DriverError:
        return gpu.allocate(int(size * MIB))


@functools.cache
def _pytorchs_allocator():
    source = (
        "int call(int (*f)(long, long, long, long), long a, long b, long c, long d) { return f(a, b, c, d); }"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/libc10_cuda.so"
        subprocess.run(
            ["cc", "-O0", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source.encode(), check=True
        )
        return ctypes.CDLL(path)


def made_by_pytorch(name, size, *arguments):
    """One allocating call from a library named as PyTorch's allocator, which is expected to try again."""
    value, function = c_uint64(), getattr(ctypes.CDLL("libcuda.so.1"), name)
    rest = [*arguments, None, None][:2]
    if code := _pytorchs_allocator().call(function, byref(value), c_size_t(int(size * MIB)), *rest):
        raise DriverError(f"{name} failed ({code})", code)
    return value.value


def allocate_as_pytorch(size, cache=()):
    """After a refusal it frees the addresses in the list `cache`, and asks once more."""
    assert gpu.context
    try:
        return made_by_pytorch("cuMemAlloc_v2", size)
    except DriverError:
        while cache:
            gpu.free(cache.pop())
        return made_by_pytorch("cuMemAlloc_v2", size)


class Data:
    """Random words at the start of each granule, and at the very end."""

    def __init__(self, size, address=None):
        self.address, end = address or allocate(size), int(size * MIB)
        offsets = {*range(0, end - 4 * WORDS, GRANULE), end - 4 * WORDS}
        self.words = {self.address + at: [random.getrandbits(24) for _ in range(WORDS)] for at in offsets}
        self.added = 0
        for place, words in self.words.items():
            gpu.write(place, struct.pack(f"{WORDS}I", *words))

    def work(self, stream=None):
        for place in self.words:
            gpu.add(place, WORDS, 1, stream)
        self.added += 1

    def is_intact(self):
        return all(
            list(struct.unpack(f"{WORDS}I", gpu.read(place, 4 * WORDS)))
            == [word + self.added for word in words]
            for place, words in self.words.items()
        )


def work_until(path, *data):
    while not os.path.exists(path):
        for each in data:
            each.work()
        gpu.spin(0.01)
        gpu.synchronize()


def seen_memory():
    """Free and total, in MiB."""
    free, total = c_size_t(), c_size_t()
    gpu.call("cuMemGetInfo_v2", byref(free), byref(total))
    return free.value // MIB, total.value // MIB


def stack_limit():
    return made("cuCtxGetLimit", 0)


def made(name, *arguments):
    """For a call whose first argument receives a handle or an address."""
    value = c_uint64()
    gpu.call(name, byref(value), *arguments)
    return value.value


def looked_up(name, version=12000):
    """A driver function as the CUDA runtime finds it."""
    function = c_void_p()
    gpu.call("cuGetProcAddress_v2", name.encode(), byref(function), version, c_uint64(0), None)
    return ctypes.CFUNCTYPE(c_int)(function.value)


def create(size, handle_types=1):
    return c_uint64(
        made("cuMemCreate", c_size_t(size * MIB), struct.pack("4i16x", 1, handle_types, 1, 0), c_uint64())
    )


def map_handles(handles, size):
    """Side by side, each of `size` MiB, as PyTorch's expandable segments are."""
    step, none = size * MIB, c_uint64()
    start = made("cuMemAddressReserve", c_size_t(step * len(handles)), none, none, none)
    for place, handle in enumerate(handles):
        gpu.call("cuMemMap", c_uint64(start + place * step), c_size_t(step), none, handle, none)
    gpu.call(
        "cuMemSetAccess",
        c_uint64(start),
        c_size_t(step * len(handles)),
        struct.pack("3i", 1, 0, 3),
        c_size_t(1),
    )
    return start


def unmap(address, size):
    gpu.call("cuMemUnmap", c_uint64(address), c_size_t(size * MIB))


def child(code):
    """A child with these names, which runs the code, prints `result`, and stays until it is killed."""
    program = f"""
from tests.gate.memory.cells import *
try:
    result = None
    exec({code!r})
except DriverError as error:
    result = f"error {{error.code}}"
print(result, flush=True)
for line in sys.stdin:
    print(eval(line), flush=True)
"""
    process = subprocess.Popen([sys.executable, "-c", program], stdin=-1, stdout=-1, text=True)
    process.result = process.stdout.readline().strip()
    return process


def ask(process, expression):
    print(expression, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


def in_thread(function):
    def run():
        gpu.make_current()
        function()

    thread = threading.Thread(target=run)
    thread.start()
    return thread


def resident_ram():
    """Private memory, in MiB. A simulated GPU's mapped memory is shared."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("RssAnon")) // 1024


sleep = time.sleep


def wait_for(path):
    while not os.path.exists(path):
        sleep(0.02)


@ctypes.CFUNCTYPE(None, ctypes.c_char_p)
def _await_file(path):
    wait_for(path)


def block_stream_until_go(stream=None):
    """What follows in the stream waits for the file `go`."""
    gpu.call("cuLaunchHostFunc", stream, _await_file, b"go")
