"""Matrix products whose every bit is known beforehand, and a rival to run them beside. For child processes.

The inputs are whole numbers below 256, so every partial sum of 256 terms stays below 2**24 and is exact in
float32, whatever the order of addition.
"""

import ctypes
import random
import select
import sys
import time
from array import array
from collections.abc import Callable
from ctypes import c_size_t, c_uint32, c_uint64, c_void_p

from msgspec import Struct

from jupyter_gpushare.nvidia.driver import Driver, DriverError

SIDE = 256
_BYTES = SIDE * SIDE * 4
_INPUT_PAIRS = 4
_FEWEST_PRODUCTS = 16
_NOT_A_NUMBER = 0x7FC00000
_SPIN_NANOSECONDS = 2_000_000
_SPINS_IN_FLIGHT = 25
_SPIN_BLOCKS = 64

PTX = b"""
.version 6.3
.target sm_52
.address_size 64

.visible .entry spin(.param .u64 nanoseconds)
{
    .reg .pred %early;
    .reg .u64 %length, %now, %end;

    ld.param.u64 %length, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %now, %length;
wait:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %end;
    @%early bra wait;
    ret;
}

// One block for each row of c, and one thread for each column.
.visible .entry checked_product(.param .u64 a, .param .u64 b, .param .u64 c, .param .u32 n)
{
    .reg .pred %more;
    .reg .u32 %side, %row, %column, %first, %place, %term;
    .reg .u64 %left, %right, %out;
    .reg .f32 %x, %y, %sum;

    ld.param.u64 %left, [a];
    ld.param.u64 %right, [b];
    ld.param.u64 %out, [c];
    ld.param.u32 %side, [n];
    cvta.to.global.u64 %left, %left;
    cvta.to.global.u64 %right, %right;
    cvta.to.global.u64 %out, %out;
    mov.u32 %row, %ctaid.x;
    mov.u32 %column, %tid.x;
    mul.lo.u32 %first, %row, %side;
    add.u32 %place, %first, %column;
    mad.wide.u32 %left, %first, 4, %left;
    mad.wide.u32 %right, %column, 4, %right;
    mad.wide.u32 %out, %place, 4, %out;
    mov.f32 %sum, 0f00000000;
    mov.u32 %term, 0;
next:
    ld.global.f32 %x, [%left];
    ld.global.f32 %y, [%right];
    fma.rn.f32 %sum, %x, %y, %sum;
    add.u64 %left, %left, 4;
    mad.wide.u32 %right, %side, 4, %right;
    add.u32 %term, %term, 1;
    setp.lt.u32 %more, %term, %side;
    @%more bra next;
    st.global.f32 [%out], %sum;
    ret;
}
"""


class ProductCounts(Struct):
    products: int = 0
    wrong: int = 0
    example: str | None = None
    error: int | None = None
    problem: str | None = None


class _Program:
    def __init__(self, ordinal: int, entry: bytes) -> None:
        self.cuda = cuda = Driver()
        cuda.use_device(ordinal)
        self._function = cuda.handle("cuModuleGetFunction", cuda.handle("cuModuleLoadData", PTX), entry)

    def launch(self, blocks: int, *values: c_void_p | c_uint64 | c_uint32) -> None:
        self.cuda.launch(self._function, blocks, SIDE, None, values)

    def matrix(self, numbers: bytes) -> c_void_p:
        address = self.cuda.handle("cuMemAlloc_v2", c_size_t(_BYTES))
        self.cuda.call("cuMemcpyHtoD_v2", address, array("f", list(numbers)).tobytes(), c_size_t(_BYTES))
        return address


def check_products(ordinal: int, seconds: float) -> ProductCounts:
    counts = ProductCounts()
    try:
        _multiply(_Program(ordinal, b"checked_product"), seconds, counts)
    except DriverError as failure:
        counts.error, counts.problem = failure.code, str(failure)
    return counts


def contend(ordinal: int, announce: Callable[[], None]) -> None:
    """Keeps the GPU busy until standard input closes. It leaves no work behind, which could hang MPS."""
    program = _Program(ordinal, b"spin")
    announce()
    while not select.select([sys.stdin], [], [], 0)[0]:
        for _ in range(_SPINS_IN_FLIGHT):
            program.launch(_SPIN_BLOCKS, c_uint64(_SPIN_NANOSECONDS))
        program.cuda.call("cuCtxSynchronize")


def exact_product(a: bytes, b: bytes) -> bytes:
    """As float32. Each row of b is one long integer with 32 bits a column, so Python adds a row at a time."""
    starts = range(0, SIDE * SIDE, SIDE)
    rows = [int.from_bytes(array("I", list(b[start : start + SIDE])), sys.byteorder) for start in starts]
    sums = (sum(map(int.__mul__, a[start : start + SIDE], rows)) for start in starts)
    whole = array("I", b"".join(row.to_bytes(SIDE * 4, sys.byteorder) for row in sums))
    return array("f", whole.tolist()).tobytes()


def _multiply(program: _Program, seconds: float, counts: ProductCounts) -> None:
    draw = random.Random(0).randbytes
    inputs = [(draw(SIDE * SIDE), draw(SIDE * SIDE)) for _ in range(_INPUT_PAIRS)]
    cases = [(program.matrix(a), program.matrix(b), exact_product(a, b)) for a, b in inputs]
    result, copy = program.matrix(bytes(SIDE * SIDE)), ctypes.create_string_buffer(_BYTES)
    end = time.monotonic() + seconds
    while counts.products < _FEWEST_PRODUCTS or time.monotonic() < end:
        a, b, expected = cases[counts.products % _INPUT_PAIRS]
        # So that an element which is never written cannot pass.
        program.cuda.call("cuMemsetD32_v2", result, c_uint32(_NOT_A_NUMBER), c_size_t(SIDE * SIDE))
        program.launch(SIDE, a, b, result, c_uint32(SIDE))
        program.cuda.call("cuMemcpyDtoH_v2", copy, result, c_size_t(_BYTES))
        counts.products += 1
        if copy.raw != expected:
            counts.wrong += 1
            counts.example = counts.example or _first_difference(copy.raw, expected)


def _first_difference(found: bytes, expected: bytes) -> str:
    place = next(place for place, byte in enumerate(found) if byte != expected[place]) // 4
    row, column = divmod(place, SIDE)
    return f"element [{row}, {column}] was {array('f', found)[place]}, not {array('f', expected)[place]}"
