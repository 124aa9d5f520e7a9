"""Takes in what a kernel's gates report of its memory, and of their waits for more."""

from collections.abc import Mapping
from dataclasses import replace

from jupyter_gpushare.scheduling.cards import Cards
from jupyter_gpushare.scheduling.config import Config
from jupyter_gpushare.scheduling.events import Holdings
from jupyter_gpushare.scheduling.kernel import Kernel
from jupyter_gpushare.scheduling.memory import hints
from jupyter_gpushare.scheduling.memory.order import has_had_its_turn
from jupyter_gpushare.scheduling.memory.readings import LARGEST_CONTEXT, Readings
from jupyter_gpushare.scheduling.memory.state import Need

# How long before the broker saw it a first reading may have been taken.
READING_DELAY_SECONDS = 0.05
# A cap leaves out contexts.
CAP_MARGIN = LARGEST_CONTEXT


def take(kernel: Kernel, holdings: Holdings, readings: Readings, config: Config, now: float) -> None:
    memory = kernel.memory
    before, need, demand = memory.holdings, memory.need, holdings.demand
    memory.holdings = holdings
    kernel.tally.note_memory(memory.held)
    has_woken = before.is_parked and not holdings.is_parked
    if has_woken:
        memory.was_evicted = memory.parked_on_request = False
    if has_woken or sum(holdings.resident.values()) > sum(before.resident.values()):
        memory.note_gpu_use(now)
    if (before.parked, before.shrunk) != (holdings.parked, holdings.shrunk):
        readings.note_change(kernel.reach, now)
    if need and need.demand == demand:
        return
    if need and need.reply == "go":
        readings.note_change(need.needed, now)
    if demand is None:
        memory.need = None
        return
    if need and need.demand and (need.demand.holder, need.demand.episode) == (demand.holder, demand.episode):
        need.measured_at = need.answered_at if need.reply == "again" else now
    else:
        is_hinted = demand.kind == "wake" and hints.is_for_a_hint(kernel, now)
        need = Need(demand.kind, since=now, measured_at=now - READING_DELAY_SECONDS, is_hinted=is_hinted)
    need.demand, need.needed, need.reply, memory.need = demand, demand.needed, None, need
    if not need.is_hinted:
        memory.note_gpu_use(now)
        if has_had_its_turn(kernel, config, now):
            memory.begin_turn(now)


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

    def of_a_context(sizes: Mapping[str, int]) -> dict[str, int]:
        return {gpu: min(size, LARGEST_CONTEXT) for gpu, size in sizes.items()}

    if demand := holdings.demand:
        demand = replace(
            demand, needed=(cut if demand.kind in ("allocation", "wake") else of_a_context)(demand.needed)
        )
    return replace(
        holdings,
        resident=cut(holdings.resident),
        movable=cut(holdings.movable),
        parked=cut(holdings.parked),
        stack=of_a_context(holdings.stack),
        shrunk=of_a_context(holdings.shrunk),
        demand=demand,
    )
