"""Loads that each saturate one resource of a GPU. For child processes.

- Launches are sized by timing them, so that they last as long on any card.
- Short launches take half of each multiprocessor's threads. Under MPS a neighbour runs beside them, and meets
  them at the arithmetic units or the memory.
- Long ones are built like a library's: waves of blocks that fill the card. Only the last leaves room.
- Work goes in batches, of which two are in flight: the GPU never runs dry, and is drained in about 10 ms.
"""

import ctypes
import itertools
from collections.abc import Callable, Iterator
from ctypes import c_uint32, c_uint64
from dataclasses import dataclass

from msgspec import Struct

from jupyter_gpushare.nvidia.loads.card import LARGEST_COPY, Card
from jupyter_gpushare.nvidia.loads.ptx import (
    MULTIPLY_ADDS_PER_ROUND,
    ROW_BYTES,
    THREADS_PER_BLOCK,
    TRAFFIC_PER_BYTE,
)

SHORT_SECONDS, SHORT_WAVES = 100e-6, 0.5
LONG_SECONDS, LONG_WAVES = 2e-3, 15.5
COPY_SECONDS = 1e-3
BATCH_SECONDS = 5e-3
# Two batches stay within the driver's queue, which blocks at about 1024.
_LARGEST_BATCH = 400
_TIMED_LAUNCHES = 200
_MOST_ROUNDS = 1 << 30
_PAGE = 4096
_TO_DEVICE, _TO_HOST = "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2"


@dataclass(frozen=True)
class Load:
    submit: Callable[[], None]
    seconds: float
    """How long one submission takes on an idle card."""
    amount: float
    """The work in one, in `unit`."""
    unit: str
    streams: int = 1


class PeakRates(Struct, frozen=True):
    """What this machine does at best."""

    launch_seconds: float
    pinned_bytes_per_second: float
    pageable_bytes_per_second: float
    device_bytes_per_second: float
    """Bytes copied, each of which is both read and written."""


def make_load(card: Card, name: str) -> Load:
    kind, _, length = name.partition("-")
    waves, seconds = (LONG_WAVES, LONG_SECONDS) if length else (SHORT_WAVES, SHORT_SECONDS)
    if kind == "compute":
        return _compute(card, card.blocks(waves), seconds)
    if kind == "bandwidth":
        return _bandwidth(card, card.blocks(waves), seconds)
    return {"launch": _launch, "transfer": _transfer}[name](card)


def batches(card: Card, load: Load) -> Iterator[float]:
    """Keeps the load up for as long as it is iterated, and yields each batch's work as the batch ends."""
    count = min(max(int(BATCH_SECONDS / load.seconds), 1), _LARGEST_BATCH)
    streams = card.streams[: load.streams]
    ends = [[card.event() for _ in streams] for _ in range(2)]
    for number in itertools.count():
        for _ in range(count):
            load.submit()
        for event, stream in zip(ends[number % 2], streams, strict=True):
            card.cuda.call("cuEventRecord", event, stream)
        if number:
            for event in ends[1 - number % 2]:
                card.cuda.call("cuEventSynchronize", event)
            yield count * load.amount


def measure_peak_rates(card: Card) -> PeakRates:
    pinned, device = card.copy_buffers
    pageable = ctypes.create_string_buffer(b"\1" * LARGEST_COPY)
    half = card.sweep_bytes // 2

    def to_device(source: int) -> float:
        return LARGEST_COPY / card.host_seconds(lambda: card.copy(_TO_DEVICE, device, source, LARGEST_COPY))

    within = card.gpu_seconds(lambda: card.copy("cuMemcpyDtoDAsync_v2", card.sweep + half, card.sweep, half))
    return PeakRates(
        _launch(card).seconds, to_device(pinned), to_device(ctypes.addressof(pageable)), half / within
    )


def _compute(card: Card, blocks: int, seconds: float) -> Load:
    rounds = c_uint32()
    launch = card.launcher(card.compute, blocks, c_uint64(card.sink), rounds)

    def submit(count: int) -> None:
        rounds.value = count
        launch()

    count, each = _sized(card, submit, seconds, _MOST_ROUNDS)
    operations = 2 * MULTIPLY_ADDS_PER_ROUND * count * blocks * THREADS_PER_BLOCK
    return Load(lambda: submit(count), each, operations, "FLOP")


def _bandwidth(card: Card, blocks: int, seconds: float) -> Load:
    half, row_each = card.sweep_bytes // 2, blocks * ROW_BYTES
    start, amount = c_uint64(), c_uint64()
    launch = card.launcher(card.bandwidth, blocks, c_uint64(card.sweep), c_uint64(half), start, amount)

    def submit(rows: int) -> None:
        amount.value = rows * row_each
        launch()
        # Going on from where the last launch stopped keeps short ones out of the cache.
        start.value = (start.value + amount.value) % half

    count, each = _sized(card, submit, seconds, _MOST_ROUNDS // blocks)
    return Load(lambda: submit(count), each, TRAFFIC_PER_BYTE * count * row_each, "B")


def _launch(card: Card) -> Load:
    launch = card.launcher(card.compute, 1, c_uint64(card.sink), c_uint32(1))

    def many() -> None:
        for _ in range(_TIMED_LAUNCHES):
            launch()

    return Load(launch, card.host_seconds(many) / _TIMED_LAUNCHES, 1, "launches")


def _transfer(card: Card) -> Load:
    pinned, device = card.copy_buffers
    pages, each = _sized(
        card, lambda n: card.copy(_TO_DEVICE, device, pinned, n * _PAGE), COPY_SECONDS, LARGEST_COPY // _PAGE
    )
    size = pages * _PAGE

    def both_ways() -> None:
        card.copy(_TO_DEVICE, device, pinned, size)
        card.copy(_TO_HOST, pinned + LARGEST_COPY, device + LARGEST_COPY, size, stream=1)

    return Load(both_ways, each, 2 * size, "B", streams=2)


def _sized(card: Card, submit: Callable[[int], None], seconds: float, most: int) -> tuple[int, float]:
    """The size at which a submission lasts `seconds`, and how long it then lasts."""
    # Short ones are timed in a row, so that the delay before the first hardly counts.
    repeats, size = round(LONG_SECONDS / seconds), 1

    def in_a_row() -> None:
        for _ in range(repeats):
            submit(size)

    def timed() -> float:
        return card.gpu_seconds(in_a_row) / repeats

    # A host that is slow to launch makes a small size seem long, so it is scaled down from a larger one.
    while (taken := timed()) < seconds and size < most:
        size = min(2 * size, most)
    size = min(max(round(size * seconds / taken), 1), most)
    return size, timed()
