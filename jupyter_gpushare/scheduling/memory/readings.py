"""How fresh a reading of free memory is, what has been promised of it, and who holds the rest."""

from collections.abc import Collection, Iterable

from jupyter_gpushare.model.values.sizes import format_size
from jupyter_gpushare.scheduling.cards import Cards
from jupyter_gpushare.scheduling.config import NEVER
from jupyter_gpushare.scheduling.kernel import Kernel, some


class Readings:
    def __init__(self, cards: Cards) -> None:
        self._cards = cards
        self._changed_at: dict[str, float] = {}

    def note_change(self, gpus: Iterable[str], now: float) -> None:
        """Memory has moved there, so earlier readings no longer count."""
        known = self._cards.gpus
        self._changed_at |= dict.fromkeys(known.keys() & gpus if known else gpus, now)

    def changed_at(self, gpus: Iterable[str]) -> float:
        return max((self._changed_at.get(gpu, NEVER) for gpu in gpus), default=NEVER)

    def promised(self, kernel: Kernel, gpu: str) -> int:
        """What its running cell asked for and has not yet taken. One that waits again has no promise."""
        cell, memory = kernel.cell, kernel.memory
        if not kernel.holds_slot or cell is None or memory.need or gpu not in kernel.info.gpus:
            return 0
        if cell.size is None or (memory.was_evicted and memory.holdings.is_parked):
            return 0
        asked = self._cards.in_bytes(cell.size, gpu)
        if (promise := memory.promise) is None:  # It has only just been admitted.
            return asked + memory.holdings.parked.get(gpu, 0)
        return max(asked + promise.parked_at_start.get(gpu, 0) - promise.taken.get(gpu, 0), 0)

    def unpromised(self, gpu: str, free: int, asker: Kernel, active: Collection[Kernel]) -> int:
        return free - sum(self.promised(other, gpu) for other in active if other is not asker)

    def shortage(self, gpu: str, needed: int, free: int, asker: Kernel, kernels: Collection[Kernel]) -> str:
        # The gate's count is newer than NVML's.
        held = {k: max(k.memory.sampled.get(gpu, 0), k.memory.holdings.resident.get(gpu, 0)) for k in kernels}
        holders = [(size + self.promised(k, gpu), k.label_for(asker)) for k, size in held.items()]
        for process in self._cards.gpus[gpu].outsiders if gpu in self._cards.gpus else ():
            owner = process.user or "an unknown user"
            holders.append((process.memory_used or 0, f"process {process.pid} of {owner}"))
        named = [f"{who} ({format_size(size)})" for size, who in sorted(holders, reverse=True) if size]
        where = f"{self._cards.name(gpu)}, where {format_size(max(free, 0))} is free"
        return f"needs {format_size(needed)} on {where}" + (f"; held by {some(named)}" if named else "")
