"""Takes in what a kernel's gates report of its memory, and of their waits for more."""

from collections.abc import Mapping
from dataclasses import replace

from jupyter_gpushare.scheduling.cards import Cards
from jupyter_gpushare.scheduling.events import Holdings
from jupyter_gpushare.scheduling.kernel import Kernel
from jupyter_gpushare.scheduling.memory.readings import Readings
from jupyter_gpushare.scheduling.memory.state import Need

# How long before the broker saw it a first reading may have been taken.
READING_DELAY_SECONDS = 0.05
RETRY_FOLLOWS_SECONDS = 10.0
# A cap leaves out contexts, and the rounding of blocks.
LARGEST_CONTEXT = CAP_MARGIN = 2 << 30


def take(kernel: Kernel, holdings: Holdings, readings: Readings, is_recovering: bool, now: float) -> None:
    before, need, demand = kernel.memory.holdings, kernel.memory.need, holdings.demand
    kernel.memory.holdings = holdings
    kernel.tally.note_memory(kernel.memory.held)
    if before.is_parked and not holdings.is_parked:
        kernel.memory.busy_since, kernel.memory.was_evicted = now, False
        kernel.memory.note_gpu_use(now)
    elif sum(holdings.resident.values()) > sum(before.resident.values()):
        kernel.memory.note_gpu_use(now)
    if before.parked != holdings.parked:
        readings.note_change({*before.parked, *holdings.parked}, now)
    if need and need.insists and (holdings.is_parked or kernel.memory.leaving_since is not None):
        kernel.memory.refused_at = now  # The retry comes back after the wake, and must still count as one.
    if need and need.demand == demand:
        return
    if need and need.reply == "go":
        readings.note_change(need.needed, now)
        if not need.is_bounded:
            need.since = now  # Or one that keeps failing would head the line for ever.
    if demand is None:
        kernel.memory.need = None
    elif (
        need and need.demand and (need.demand.holder, need.demand.episode) == (demand.holder, demand.episode)
    ):
        need.take(demand, measured_at=need.answered_at if need.reply == "again" else now)
    else:
        # An earlier broker may have refused it.
        insists = now - kernel.memory.refused_at < RETRY_FOLLOWS_SECONDS or is_recovering
        kernel.memory.need = Need(demand.kind, since=now, insists=insists)
        kernel.memory.need.take(demand, measured_at=now - READING_DELAY_SECONDS)
    if need or demand:
        kernel.memory.note_gpu_use(now)


def credible(kernel: Kernel, holdings: Holdings, cards: Cards) -> Holdings:
    """A process writes its own report. It can claim no more there than it could really have taken."""

    def cut(sizes: Mapping[str, int]) -> dict[str, int]:
        # NVML does not list a MIG slice, but a made-up GPU must not add memory to the machine.
        unlisted, believed = cards.largest, {}
        for gpu, size in sizes.items():
            most = cards.limit(kernel, gpu) or cards.total(gpu)
            believed[gpu] = min(size, most + CAP_MARGIN) if most else size
            if unlisted is not None and gpu not in cards.numbers:
                believed[gpu] = min(believed[gpu], unlisted)
                unlisted -= believed[gpu]
        return {gpu: size for gpu, size in believed.items() if size}

    demand = holdings.demand
    if demand and demand.kind in ("driver", "context"):
        demand = replace(demand, needed={g: min(size, LARGEST_CONTEXT) for g, size in demand.needed.items()})
    elif demand:
        demand = replace(demand, needed=cut(demand.needed))
    return replace(holdings, movable=cut(holdings.movable), parked=cut(holdings.parked), demand=demand)
