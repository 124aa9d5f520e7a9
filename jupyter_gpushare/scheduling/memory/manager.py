"""The door to `memory`: takes the events that bear on it, and gives its instructions."""

from collections.abc import Mapping

from jupyter_gpushare.model.values.sizes import format_size
from jupyter_gpushare.scheduling.cards import Cards
from jupyter_gpushare.scheduling.config import Config
from jupyter_gpushare.scheduling.events import (
    Event,
    GpusSampled,
    Instruction,
    MemoryChanged,
    Park,
    ParkAsked,
    ParkEnded,
    WaitCancelled,
)
from jupyter_gpushare.scheduling.kernel import Kernel
from jupyter_gpushare.scheduling.kernels import Kernels
from jupyter_gpushare.scheduling.memory import idleness, reports
from jupyter_gpushare.scheduling.memory.readings import Readings
from jupyter_gpushare.scheduling.memory.room import Room, cancel
from jupyter_gpushare.scheduling.memory.state import Need, Promise
from jupyter_gpushare.scheduling.memory.victims import host_room


class MemoryManager:
    def __init__(self, config: Config, cards: Cards, everyone: Kernels) -> None:
        self._config, self._cards, self._everyone = config, cards, everyone
        self.readings = Readings(cards)
        self.room = Room(config, cards, self.readings, everyone)
        self._sampled: object = None

    def advance(self, now: float) -> None:
        for kernel in self._everyone.active.values():
            if kernel.compute.claim:
                kernel.memory.note_gpu_use(now)

    def take(self, event: Event, now: float) -> list[Instruction]:
        match event:
            case MemoryChanged():
                kernel, holdings = self._everyone.activate(event.kernel, now), event.holdings
                if self._config.serves_several_users:
                    holdings = reports.credible(kernel, holdings, self._cards)
                reports.take(kernel, holdings, self.readings, now < self._cards.opens_at, now)
            case ParkAsked():
                park = Park(event.kernel, "park as asked", event.deep)
                return [self.room.order(self._everyone.activate(event.kernel, now), park, now)]
            case ParkEnded():
                self.room.park_ended(self._everyone.activate(event.kernel, now), event.outcome, now)
            case WaitCancelled():
                return cancel(self._everyone.activate(event.kernel, now), now)
            case GpusSampled() if event.memory is not self._sampled:
                self._sampled = event.memory
                for name, kernel in self._everyone.by_id.items():
                    if (sizes := event.memory.get(name, {})) != kernel.memory.sampled:
                        _take_sample(self._everyone.activate(name, now), sizes)
        return []

    def cell_changed(self, kernel: Kernel, now: float) -> None:
        kernel.memory.note_gpu_use(now)

    def forget(self, kernel: Kernel, now: float) -> None:
        self.readings.note_change(kernel.memory.sampled, now)

    def follow_cell(self, kernel: Kernel, now: float) -> None:
        """After any change to its queued cell."""
        cell, memory = kernel.cell, kernel.memory
        if cell and cell.room_wanted:
            memory.cell_need = memory.cell_need or Need("cell", since=cell.declared_at)
            memory.cell_need.needed = cell.room_wanted
        else:
            memory.cell_need = None
        if cell is None or cell.phase != "running":
            memory.promise = None
        elif memory.promise is None or memory.promise.serial != cell.request.serial:
            memory.promise = Promise(cell.request.serial, memory.sampled, memory.holdings.parked)
            memory.note_gpu_use(now)

    def decide(self, now: float, is_sample: bool) -> list[Instruction]:
        active = self._everyone.active.values()
        for kernel in active:
            self.follow_cell(kernel, now)
        instructions = self.room.decide(active, now)
        everyone, draining = self._everyone.by_id.values(), self._cards.draining
        for kernel in idleness.due_for_parking(everyone, draining, self._config, now) if is_sample else ():
            instructions.append(self.room.order(kernel, Park(kernel.id, "park if idle"), now))
        return instructions

    def offers(self, now: float) -> idleness.Offers:
        return idleness.offers(self._everyone.by_id.values(), self._config, now)

    def host_shortage(self, kernel: Kernel, deep: bool) -> str | None:
        room = max(host_room(self._everyone.by_id.values(), self._config), 0)
        size = sum((kernel.memory.sampled if deep else kernel.memory.holdings.movable).values())
        if size <= room:
            return None
        return f"it needs {format_size(size)} of host RAM, and host_memory_budget leaves {format_size(room)}"


def _take_sample(kernel: Kernel, sizes: Mapping[str, int]) -> None:
    kernel.memory.sampled = sizes
    if promise := kernel.memory.promise:
        for gpu, size in sizes.items():
            promise.taken[gpu] = max(promise.taken.get(gpu, 0), size - promise.at_start.get(gpu, 0))
