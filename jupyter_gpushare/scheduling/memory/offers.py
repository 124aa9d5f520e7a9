"""What each gate is told between requests: its kernel's room, when to ask first, and what it may keep."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from jupyter_gpushare.scheduling.config import Config
from jupyter_gpushare.scheduling.kernel import Kernel
from jupyter_gpushare.scheduling.memory import parks
from jupyter_gpushare.scheduling.memory.readings import Readings

# Several kernels may look at free memory at once, and each find enough.
HEADROOMS_TO_ASK_AT = 4
ALWAYS = 1 << 62


class _Card(NamedTuple):
    kernels: set[Kernel]
    fixed: int
    movable: int
    """On the GPU or parked."""
    largest: int


class Offers:
    """As things stand at one moment."""

    def __init__(self, kernels: Collection[Kernel], readings: Readings, config: Config, now: float) -> None:
        self._capacity, self._budget = readings.capacities(), config.host_budget
        on: defaultdict[str, set[Kernel]] = defaultdict(set)
        parked: defaultdict[str, set[Kernel]] = defaultdict(set)
        for kernel in kernels:
            memory = kernel.memory
            for gpu in kernel.compute.used:
                on[gpu].add(kernel)
                if memory.away(gpu) or (memory.leaving and gpu in memory.leaving.frees):
                    parked[gpu].add(kernel)
        self._cards = {gpu: _sum_up(gpu, here) for gpu, here in on.items()}
        self.ask_first = frozenset(parked)
        """Where free memory may be room that a parked kernel needs."""
        self.ask_below = {
            g: HEADROOMS_TO_ASK_AT * readings.headroom(g) for g, here in on.items() if len(here) > 1
        }
        """An allocation that would leave less free is asked for first."""
        for need in (kernel.memory.need for kernel in kernels):
            # If a context's room were taken while it is being made, its process might never make one.
            if need and need.kind == "context" and need.is_acting_on_go(now):
                self.ask_below |= dict.fromkeys(need.needed, ALWAYS)
        self.keep_host_pages: set[str] = set()
        """They will probably be parked again, and a park into used pages is nearly twice as fast."""
        host_room = parks.host_room(kernels, config) if parked else 0
        swapping = {k for gpu, away in parked.items() for k in on[gpu] if len(away) > (k in away)}
        for kernel in sorted(swapping, key=lambda kernel: kernel.memory.used_gpu_at):
            if (spare := 0 if kernel.memory.leaving else kernel.memory.holdings.host_spare) <= host_room:
                self.keep_host_pages.add(kernel.id)
                host_room -= spare

    def room(self, kernel: Kernel) -> dict[str, int]:
        """The most that it could hold, by GPU. Others' cells, parks and wakes do not change it.

        It is left out where the driver's own figure is better.
        """
        info, rooms = kernel.info, {}
        # A site's MPS daemon may set a limit that only the driver knows.
        if info.observed or (info.mps_pipe and not info.memory_cap):
            return {}
        for gpu in self._capacity.keys() & self._cards.keys() & (kernel.reach - kernel.forbidden):
            card = self._cards[gpu]
            if len(card.kernels) > (kernel in card.kernels):
                own = _sum_up(gpu, card.kernels & {kernel})
                beyond_budget = max(card.movable - own.movable - self._budget, 0)
                kept_for_others = max(beyond_budget, card.largest if kernel.why_it_stays else 0)
                rooms[gpu] = self._capacity[gpu] - (card.fixed - own.fixed) - kept_for_others
        return rooms


def _sum_up(gpu: str, kernels: set[Kernel]) -> _Card:
    fixed, sizes = 0, [0]
    for kernel in kernels:
        holdings = kernel.memory.holdings
        movable = 0 if kernel.why_it_stays else holdings.movable.get(gpu, 0)
        fixed += holdings.resident.get(gpu, 0) - movable
        sizes.append(movable + holdings.parked.get(gpu, 0))
    return _Card(kernels, fixed, sum(sizes), max(sizes))
