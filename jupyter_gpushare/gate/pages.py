"""The broker's side of one process's two shared pages. `csrc/pages.h` defines what is in them."""

import contextlib
import ctypes
import functools
import mmap
import operator
import os
import secrets
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, get_args

from jupyter_gpushare.gate.loader import LIBRARIES
from jupyter_gpushare.model.host.linux import Seal, memory_file, seal
from jupyter_gpushare.model.protocol.memory import (
    DemandKind,
    DemandReply,
    MoveKind,
    MoveOutcome,
    ParkState,
    hazards_in,
)

NANOSECONDS = 1e9
_MOST_DEVICES = 32
_MOST_MOVES = (1 << 30) - 1
_UNKNOWN_MEMORY = (1 << 64) - 1

Name = TypeVar("Name")


@functools.cache
def _access() -> ctypes.PyDLL:
    # These calls never block, so they keep the GIL.
    library = ctypes.PyDLL(str(LIBRARIES / "pages.so"))
    for name in (
        "report_claimed",
        "report_pulse",
        "report_device_count",
        "report_memory_changes",
        "orders_move",
    ):
        getattr(library, name).restype = ctypes.c_uint32
    library.own_host_room.restype = ctypes.c_uint64
    library.report_drained.restype = ctypes.c_bool
    return library


def host_room() -> int:
    """The RAM that this process could still take, within its cgroups."""
    return int(_access().own_host_room())


class Totals(NamedTuple):
    gpu_seconds: float = 0
    yielded_seconds: float = 0
    launches: int = 0
    waits: int = 0
    host_copy_bytes: int = 0
    device_copy_bytes: int = 0

    def plus(self, other: "Totals") -> "Totals":
        return Totals(*map(operator.add, self, other))

    def minus(self, other: "Totals") -> "Totals":
        return Totals(*(max(difference, 0) for difference in map(operator.sub, self, other)))


@dataclass(frozen=True)
class MemoryReport:
    """Sizes are by GPU, and leave out zeros and unknowns."""

    resident: Mapping[str, int]
    movable: Mapping[str, int]
    parked: Mapping[str, int]
    needed: Mapping[str, int]
    free: Mapping[str, int]
    park_state: ParkState
    hazards: frozenset[str]
    move_done: int
    move_outcome: MoveOutcome
    demand: int
    demand_episode: int
    demand_kind: DemandKind


class Pages:
    """The mappings last as long as this object. `files` are for the process: close them once sent."""

    def __init__(self, linger: float, host_headroom: int = 0) -> None:
        self._access = _access()
        self._gpus: list[str] = []
        self._memory: tuple[int, MemoryReport] | None = None
        self._offered: dict[str, int] = {}
        # Random, so that neither can be mistaken for a dead broker's last.
        first_beat, self._moves = secrets.randbits(32), secrets.randbelow(_MOST_MOVES)
        with contextlib.ExitStack() as always, contextlib.ExitStack() as on_failure:
            orders, self._orders = self._make("gpushare-orders", always)
            report, self._report = self._make("gpushare-report", on_failure)
            # The seal is what stops the same user from reopening it for writing; Linux before 5.1 lacks it.
            with contextlib.suppress(OSError):
                seal(orders, Seal.FUTURE_WRITE)
            os.fchmod(orders, 0o400)
            for file in (orders, report):
                seal(file, Seal.FURTHER_SEALS)
            self.files = [os.open(f"/proc/self/fd/{orders}", os.O_RDONLY), report]
            on_failure.pop_all()
        linger_ns, headroom = ctypes.c_uint64(round(linger * NANOSECONDS)), ctypes.c_uint64(host_headroom)
        self._access.orders_start(self._orders, linger_ns, headroom, ctypes.c_uint32(first_beat))

    def _make(self, name: str, cleanup: contextlib.ExitStack) -> tuple[int, "ctypes.Array[ctypes.c_char]"]:
        size = self._access.pages_bytes()
        file = memory_file(name)
        cleanup.callback(os.close, file)
        os.ftruncate(file, size)
        seal(file, Seal.SHRINK | Seal.GROW)
        return file, (ctypes.c_char * size).from_buffer(mmap.mmap(file, size))

    def give(self, hold: bool, in_flight: float | None, is_barred: bool = False) -> None:
        bound = ctypes.c_uint64(round((in_flight or 0) * NANOSECONDS))
        self._access.orders_give(self._orders, hold, bound, is_barred)

    def move(self, kind: MoveKind) -> int:
        """The order's number, which the report gives as `move_done` once it has been carried out."""
        self._moves = self._moves % _MOST_MOVES + 1
        return int(self._access.orders_move(self._orders, self._moves, get_args(MoveKind).index(kind)))

    def withdraw_move(self) -> None:
        self._access.orders_move(self._orders, 0, 0)

    def answer(self, demand: int, reply: DemandReply) -> None:
        self._access.orders_answer(
            self._orders, ctypes.c_uint32(demand), get_args(DemandReply).index(reply) + 1
        )

    def offer(self, reclaimable: Mapping[str, int]) -> None:
        """What the process may count as free on each GPU, beyond what is."""
        for gpu in reclaimable:
            self._offered.setdefault(gpu, 0)
        for place, (gpu, offered) in zip(range(_MOST_DEVICES), self._offered.items(), strict=False):
            if (size := reclaimable.get(gpu, 0)) != offered:
                self._offered[gpu] = size
                with contextlib.suppress(ValueError):  # A client can name a GPU anything.
                    raw = uuid.UUID(gpu.removeprefix("GPU-")).bytes
                    self._access.orders_offer(self._orders, place, raw, ctypes.c_uint64(size))

    def beat(self) -> None:
        self._access.orders_beat(self._orders)

    def gpus(self) -> list[str]:
        """Every GPU that the process has used."""
        for device in range(len(self._gpus), self._access.report_device_count(self._report)):
            raw = ctypes.create_string_buffer(16)
            self._access.report_uuid(self._report, device, raw)
            if not any(raw.raw):
                break  # The page was mapped half-way through a report; the next one is whole.
            self._gpus.append(f"GPU-{uuid.UUID(bytes=raw.raw)}")
        return self._gpus

    def claim(self) -> frozenset[str]:
        claimed = self._access.report_claimed(self._report)
        return frozenset(gpu for device, gpu in enumerate(self.gpus()) if claimed >> device & 1)

    def drained(self) -> bool:
        return bool(self._access.report_drained(self._report, self._orders))

    def pulse(self) -> int:
        return int(self._access.report_pulse(self._report))

    def totals(self) -> Totals:
        busy_ns, held_ns, *counts = self._words(self._access.report_totals, len(Totals._fields))
        return Totals(busy_ns / NANOSECONDS, held_ns / NANOSECONDS, *counts)

    def memory_changes(self) -> int:
        return int(self._access.report_memory_changes(self._report))

    def memory(self) -> MemoryReport:
        """The same object until something changes."""
        changes = self.memory_changes()
        if self._memory is None or self._memory[0] != changes:
            self._memory = changes, self._read_memory()
        return self._memory[1]

    def _read_memory(self) -> MemoryReport:
        demand, move_done, episode, kind, outcome, park_state, hazards = self._words(
            self._access.report_memory, 7
        )
        read = self._access.report_device_memory
        sizes = {gpu: self._words(read, 5, device) for device, gpu in enumerate(self.gpus())}
        resident, movable, parked, needed = (
            {g: row[n] for g, row in sizes.items() if row[n]} for n in range(4)
        )
        return MemoryReport(
            resident,
            movable,
            parked,
            needed,
            free={gpu: sizes[gpu][-1] for gpu in needed if sizes[gpu][-1] != _UNKNOWN_MEMORY},
            park_state=_member(get_args(ParkState), park_state),
            hazards=hazards_in(hazards),
            move_done=move_done,
            move_outcome=_member(get_args(MoveOutcome), outcome),
            demand=demand,
            demand_episode=episode,
            demand_kind=_member(get_args(DemandKind), kind),
        )

    def _words(self, read: Callable[..., object], count: int, *arguments: int) -> list[int]:
        words = (ctypes.c_uint64 * count)()
        read(self._report, *arguments, words)
        return words[:]


def _member(names: tuple[Name, ...], number: int) -> Name:
    """The process may have written anything."""
    return names[number if number < len(names) else 0]
