"""A program that takes all of a card's free memory but so many bytes, until its input ends."""

import sys
from ctypes import byref, c_size_t

from benchmarks.common.sizes import GRANULE
from jupyter_gpushare.simulator.program import Gpu


def main(room: int, least: int) -> None:
    gpu, free, total = Gpu(), c_size_t(), c_size_t()
    # The context is made first, since it takes room too.
    gpu.call("cuMemGetInfo_v2", byref(free), byref(total))
    if free.value < least:
        sys.exit(f"Only {free.value >> 20} MiB of the card are free, and {least >> 20} are needed.")
    if (size := (free.value - room) // GRANULE * GRANULE) > 0:
        gpu.allocate(size)
    print("full", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
