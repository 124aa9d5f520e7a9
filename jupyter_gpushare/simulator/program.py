"""A small CUDA program for the demo and for tests. It runs alike on a simulated GPU and on a real one."""

import ctypes
import uuid
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p

NO_DEVICE = 100
_THREADS_PER_BLOCK = 256
_UUID_BYTES = 16

# `spin` counts no step of the timer as more than 0.1 ms, so that time spent preempted is not taken for
# work. The simulator knows both entries by name: see csrc/cuda/work/kernels.c.
PTX = b"""
.version 6.3
.target sm_52
.address_size 64

.visible .entry spin(.param .u64 nanoseconds)
{
    .reg .pred %more;
    .reg .u64 %wanted, %spent, %before, %now, %step;

    ld.param.u64 %wanted, [nanoseconds];
    mov.u64 %spent, 0;
    mov.u64 %before, %globaltimer;
again:
    mov.u64 %now, %globaltimer;
    sub.u64 %step, %now, %before;
    min.u64 %step, %step, 100000;
    add.u64 %spent, %spent, %step;
    mov.u64 %before, %now;
    setp.lt.u64 %more, %spent, %wanted;
    @%more bra again;
    ret;
}

.visible .entry add(.param .u64 numbers, .param .u32 count, .param .u32 value)
{
    .reg .pred %outside;
    .reg .u32 %block, %width, %thread, %index, %count, %value, %number;
    .reg .u64 %address;

    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %index, %block, %width, %thread;
    ld.param.u32 %count, [count];
    setp.ge.u32 %outside, %index, %count;
    @%outside ret;
    ld.param.u64 %address, [numbers];
    ld.param.u32 %value, [value];
    cvta.to.global.u64 %address, %address;
    mad.wide.u32 %address, %index, 4, %address;
    ld.global.u32 %number, [%address];
    add.u32 %number, %number, %value;
    st.global.u32 [%address], %number;
    ret;
}
"""


class DriverError(Exception):
    """A driver call did not return success."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message, code)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[0])


def _call(cuda: ctypes.CDLL, name: str, *arguments: object) -> None:
    code = getattr(cuda, name)(*arguments)
    if code != 0:
        error = c_char_p()
        cuda.cuGetErrorName(code, byref(error))
        meaning = error.value.decode() if error.value else "an unknown error"
        raise DriverError(f"{name} failed with {meaning} ({code})", code)


def _device(cuda: ctypes.CDLL, ordinal: int) -> c_int:
    device = c_int()
    _call(cuda, "cuDeviceGet", byref(device), ordinal)
    return device


def _uuid(cuda: ctypes.CDLL, device: c_int) -> str:
    raw = ctypes.create_string_buffer(_UUID_BYTES)
    _call(cuda, "cuDeviceGetUuid", raw, device)
    return f"GPU-{uuid.UUID(bytes=raw.raw)}"


def visible_uuids() -> list[str]:
    """Initialises CUDA, and lists its devices in its own order."""
    cuda = ctypes.CDLL("libcuda.so.1")
    try:
        _call(cuda, "cuInit", 0)
    except DriverError as error:
        if error.code == NO_DEVICE:
            return []
        raise
    count = c_int()
    _call(cuda, "cuDeviceGetCount", byref(count))
    return [_uuid(cuda, _device(cuda, ordinal)) for ordinal in range(count.value)]


class Gpu:
    """One CUDA device, with its primary context current on the thread that made this."""

    def __init__(self, ordinal: int = 0) -> None:
        self.cuda = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        device = _device(self.cuda, ordinal)
        self.uuid = _uuid(self.cuda, device)
        self.context = c_void_p()
        self.call("cuDevicePrimaryCtxRetain", byref(self.context), device)
        self.make_current()
        self._module = c_void_p()
        self.call("cuModuleLoadData", byref(self._module), PTX)
        # A real driver loads functions lazily, which must not fall into a capture or a measurement.
        self._spin, self._add = self.function("spin"), self.function("add")

    def call(self, name: str, *arguments: object) -> None:
        """Any driver call. ctypes passes a bare `int` as 32 bits, so wrap addresses and sizes."""
        _call(self.cuda, name, *arguments)

    def make_current(self) -> None:
        self.call("cuCtxSetCurrent", self.context)

    def function(self, name: str) -> c_void_p:
        function = c_void_p()
        self.call("cuModuleGetFunction", byref(function), self._module, name.encode())
        return function

    def stream(self, non_blocking: bool = False) -> c_void_p:
        stream = c_void_p()
        self.call("cuStreamCreate", byref(stream), int(non_blocking))
        return stream

    def spin(self, seconds: float, stream: c_void_p | None = None) -> None:
        """Launches work that needs the GPU for so long, and does not wait for it."""
        self._launch(self._spin, 1, 1, stream, c_uint64(max(0, round(seconds * 1e9))))

    def add(self, address: int, count: int, value: int, stream: c_void_p | None = None) -> None:
        """Launches the addition of `value` to `count` 32-bit numbers, and does not wait for it."""
        blocks = count // _THREADS_PER_BLOCK + 1
        arguments = c_uint64(address), c_uint32(count), c_uint32(value)
        self._launch(self._add, blocks, _THREADS_PER_BLOCK, stream, *arguments)

    def synchronize(self) -> None:
        self.call("cuCtxSynchronize")

    def allocate(self, size: int) -> int:
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(size))
        return address.value

    def free(self, address: int) -> None:
        self.call("cuMemFree_v2", c_uint64(address))

    def write(self, address: int, data: bytes) -> None:
        self.call("cuMemcpyHtoD_v2", c_uint64(address), bytes(data), c_size_t(len(data)))

    def read(self, address: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        self.call("cuMemcpyDtoH_v2", buffer, c_uint64(address), c_size_t(size))
        return buffer.raw

    def _launch(
        self,
        function: c_void_p,
        blocks: int,
        threads: int,
        stream: c_void_p | None,
        *values: c_uint64 | c_uint32,
    ) -> None:
        places = (c_void_p * len(values))(*map(ctypes.addressof, values))
        self.call("cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, 0, stream, places, None)
