"""What is known of each GPU's memory, how fresh that is, and what has been promised of it."""

from collections.abc import Collection, Iterable, Mapping

from jupyter_gpushare.model.status.snapshot import GpuStatus
from jupyter_gpushare.model.values.sizes import Size, format_size
from jupyter_gpushare.scheduling.state import Kernel
from jupyter_gpushare.scheduling.waits import NEVER

NAMES_SHOWN = 3


class Cards:
    def __init__(self) -> None:
        self.gpus: Mapping[str, GpuStatus] = {}
        self.numbers: dict[str, int] = {}
        """Of every GPU ever seen, so that terms still apply while NVML fails."""
        self.largest: int | None = None
        self.sampled_at = NEVER
        self.opens_at = NEVER
        """Until then, kernels of an earlier broker are still reporting what they hold."""
        self.draining: frozenset[str] = frozenset()
        self._changed_at: dict[str, float] = {}

    def take(self, gpus: Collection[GpuStatus], taken: float) -> None:
        self.gpus, self.sampled_at = {gpu.uuid: gpu for gpu in gpus}, taken
        self.numbers |= {gpu.uuid: gpu.index for gpu in gpus}
        self.largest = max((gpu.memory_total or 0 for gpu in gpus), default=0) or self.largest

    def note_change(self, gpus: Iterable[str], now: float) -> None:
        """Memory has moved there, so earlier readings no longer count."""
        self._changed_at |= dict.fromkeys(self.gpus.keys() & gpus if self.gpus else gpus, now)

    def changed_at(self, gpus: Iterable[str]) -> float:
        return max((self._changed_at.get(gpu, NEVER) for gpu in gpus), default=NEVER)

    def name(self, gpu: str) -> str:
        return f"GPU {self.gpus[gpu].index}" if gpu in self.gpus else gpu

    def total(self, gpu: str) -> int | None:
        return self.gpus[gpu].memory_total if gpu in self.gpus else None

    def free(self, gpu: str) -> int | None:
        return self.gpus[gpu].memory_free if gpu in self.gpus else None

    def in_bytes(self, size: Size | None, gpu: str) -> int:
        return size.in_bytes(self.total(gpu) or 0) if size else 0

    def limit(self, kernel: Kernel, gpu: str) -> int:
        """The most that its site has ever let it hold there, or 0 for no limit."""
        sizes = [self.in_bytes(size, gpu) for size in kernel.memory_limits]
        return max(sizes, default=0) if all(sizes) else 0

    def promised(self, kernel: Kernel, gpu: str) -> int:
        """What its running cell asked for and has not yet taken. One that waits again has no promise."""
        cell = kernel.cell
        if not kernel.holds_slot or cell is None or kernel.need or gpu not in kernel.info.gpus:
            return 0
        if cell.memory is None or (kernel.was_evicted and kernel.holdings.is_parked):
            return 0
        asked = self.in_bytes(cell.memory, gpu) + cell.parked_at_start.get(gpu, 0)
        return max(asked - cell.taken.get(gpu, 0), 0)

    def unpromised(self, gpu: str, free: int, asker: Kernel, active: Collection[Kernel]) -> int:
        return free - sum(self.promised(other, gpu) for other in active if other is not asker)

    def shortage(self, gpu: str, needed: int, free: int, asker: Kernel, kernels: Collection[Kernel]) -> str:
        # The gate's count is newer than NVML's.
        held = {k: max(k.memory.get(gpu, 0), k.holdings.resident.get(gpu, 0)) for k in kernels}
        holders = [(size + self.promised(k, gpu), k.label_for(asker)) for k, size in held.items()]
        for process in self.gpus[gpu].outsiders if gpu in self.gpus else ():
            owner = process.user or "an unknown user"
            holders.append((process.memory_used or 0, f"process {process.pid} of {owner}"))
        named = [f"{who} ({format_size(size)})" for size, who in sorted(holders, reverse=True) if size]
        return (
            f"needs {format_size(needed)} on {self.name(gpu)}, where {format_size(max(free, 0))} is free"
            + (f"; held by {some(named)}" if named else "")
        )


def some(names: list[str]) -> str:
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
