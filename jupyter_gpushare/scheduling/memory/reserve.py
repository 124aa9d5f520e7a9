"""Parks that nobody waits for.

On a crowded GPU some memory is kept free, so that a wake or a new context seldom waits for a park. Idle
kernels' contexts are shrunk first, since that copies nothing.
"""

import math
import statistics
from collections.abc import Collection

from jupyter_gpushare.scheduling.cards import Cards
from jupyter_gpushare.scheduling.config import Config
from jupyter_gpushare.scheduling.kernel import Kernel
from jupyter_gpushare.scheduling.memory import parks
from jupyter_gpushare.scheduling.memory.order import (
    SETTLING_SECONDS,
    first_to_go,
    is_expected,
    is_idle,
    next_share,
)

FEWEST_IN_A_CROWD = 6
RESERVE_IN_KERNELS = 5
LARGEST_RESERVE_SHARE = 0.125


def for_idle_time(kernels: Collection[Kernel], cards: Cards, config: Config, now: float) -> list[parks.Plan]:
    """Those whose site's idle time has passed, and idle ones on a GPU that is being drained."""
    due = []
    for kernel in kernels:
        is_in_the_way = cards.draining and not cards.draining.isdisjoint(kernel.memory.holdings.movable)
        after = SETTLING_SECONDS if is_in_the_way else kernel.terms.idle_parking
        if after is not None and is_idle(kernel, now, after) and parks.can_be_parked(kernel, now):
            due.append(parks.whole(kernel, "park if idle"))
    plans, host_room = [], parks.host_room(kernels, config) if due else 0
    for plan in due:
        if 0 < plan.host_bytes <= host_room:
            plans.append(plan)
            host_room -= plan.host_bytes
    return plans


def for_reserve(
    gpu: str, free: int, total: int, kernels: Collection[Kernel], config: Config, now: float
) -> list[parks.Plan]:
    if free >= total * LARGEST_RESERVE_SHARE:
        return []
    here = [kernel for kernel in kernels if gpu in kernel.reach and kernel.why_it_stays is None]
    sizes = [size for kernel in here if (size := kernel.memory.parkable(gpu) + kernel.memory.away(gpu))]
    if len(sizes) < FEWEST_IN_A_CROWD:
        return []
    usual = statistics.median_high(sizes)
    reserve = min(int(total * LARGEST_RESERVE_SHARE), RESERVE_IN_KERNELS * usual)
    under_way = [leaving for k in here if (leaving := k.memory.leaving) and not leaving.is_overdue(now)]
    lack = reserve - free - sum(leaving.frees.get(gpu, 0) for leaving in under_way)
    # A process outside may take all that is kept free, and everyone must fit even then.
    if lack <= 0 or free + sum(kernel.memory.parkable(gpu) for kernel in here) - reserve < max(sizes):
        return []

    idle = [k for k in here if is_idle(k, now) and not is_expected(k, now) and parks.can_be_parked(k, now)]
    idle.sort(key=lambda kernel: first_to_go(kernel, now))
    plans = {}
    for kernel in idle:
        if lack > 0 and (stack := kernel.memory.holdings.stack.get(gpu)):
            plans[kernel] = parks.partial(kernel, "park if idle", {gpu: stack})
            lack -= stack
    # One copy at a time leaves the bus and the host to wakes, and a swap needs some of the budget too.
    if lack > 0 and not any(leaving.host_bytes for leaving in under_way):
        host_room = parks.host_room(kernels, config) - usual
        for kernel in idle:
            stack = kernel.memory.holdings.stack.get(gpu, 0)
            share, parked = next_share(kernel, now) or 1, sum(kernel.memory.holdings.parked.values())
            size = min(lack, math.ceil(share * kernel.memory.held) - parked)
            plan = parks.partial(kernel, "park if idle", {gpu: stack + size})
            if 0 < plan.host_bytes <= host_room:
                plans[kernel] = plan
                break
    return [plan._replace(may_pause_above=reserve // 2) for plan in plans.values()]
