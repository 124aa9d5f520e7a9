"""Shares the bus and the host's cores between wakes, parks and cells.

A move keeps eight cores busy, and its copies delay a cell's own. So kernels wake one at a time, and what
nobody waits for gives way: to wakes, and to the first moments of each cell.
"""

from collections.abc import Collection, Mapping

from jupyter_gpushare.scheduling.events import PausePark
from jupyter_gpushare.scheduling.kernel import Kernel
from jupyter_gpushare.scheduling.memory.state import Need

LONGEST_PAUSE_SECONDS = 5.0
# A cell or a wake that takes longer hardly notices, and must not hold up the short ones.
SHORT_SECONDS = 0.25


def delays_wake(kernel: Kernel, need: Need, active: Collection[Kernel], now: float) -> bool:
    if need.kind != "wake":
        return False
    near = [other for other in active if other is not kernel and not other.reach.isdisjoint(need.needed)]
    is_bus_taken = any(_is_waking(other, now, SHORT_SECONDS) for other in near)
    if need.is_hinted and not kernel.executing:
        return is_bus_taken or any(_has_just_begun_a_cell(other, now) for other in near)
    return is_bus_taken and bool(kernel.memory.holdings.parked)


def pauses(active: Collection[Kernel], free: Mapping[str, int], now: float) -> list[PausePark]:
    """The changes."""
    changed = []
    for kernel in active:
        if leaving := kernel.memory.leaving:
            near = (k for k in active if k is not kernel and not k.reach.isdisjoint(leaving.frees))
            is_low = any(free.get(gpu, 0) < leaving.may_pause_above for gpu in leaving.frees)
            is_urgent = leaving.is_awaited or is_low or now - leaving.since > LONGEST_PAUSE_SECONDS
            pause = not is_urgent and any(_is_waking(k, now) or _has_just_begun_a_cell(k, now) for k in near)
            if pause != leaving.is_paused:
                leaving.is_paused = pause
                changed.append(PausePark(kernel.id, pause))
    return changed


def _is_waking(kernel: Kernel, now: float, within: float = float("inf")) -> bool:
    need = kernel.memory.need
    return bool(
        need and need.kind == "wake" and need.is_acting_on_go(now) and now - need.answered_at < within
    )


def _has_just_begun_a_cell(kernel: Kernel, now: float) -> bool:
    is_early = kernel.executing and now - kernel.memory.cell_changed_at < SHORT_SECONDS
    return is_early and bool(kernel.compute.used)
