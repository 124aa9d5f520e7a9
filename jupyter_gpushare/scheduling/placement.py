"""Answers an attach. `--gpu auto` gets the most free memory, less allowances for load and for newcomers."""

from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from jupyter_gpushare.model.errors import UsageError
from jupyter_gpushare.model.status.snapshot import GpuStatus
from jupyter_gpushare.scheduling import limits
from jupyter_gpushare.scheduling.cards import Cards
from jupyter_gpushare.scheduling.events import AttachAsked, NotPlaced, Placed
from jupyter_gpushare.scheduling.kernel import Kernel

# Each is in cards' worth of memory.
FULL_LOAD_COST = 0.5
UNALLOCATED_KERNEL_COST = 0.25
KERNEL_COST = 0.05
DORMANT_KERNEL_COST = 1e-6
# Unknown is not taken for idle, nor for full.
UNKNOWN_SHARE = 0.5


def answer(asked: AttachAsked, kernels: Mapping[str, Kernel], cards: Cards, now: float) -> Placed | NotPlaced:
    info, terms, picks_one = asked.info, asked.terms, bool(asked.choose_from)
    known = kernels.get(info.id)
    others = [kernel for kernel in kernels.values() if kernel is not known]
    has_already = known.reach if known and not known.is_dormant else ()
    try:
        gpus = limits.usable(asked.choose_from or info.gpus, picks_one, has_already, terms, cards)
        info = replace(info, gpus=(_best(gpus, cards.gpus, others, now),) if picks_one else tuple(gpus))
        limits.check_attach(info, asked.user, terms, () if has_already and terms.kernels else others)
        return Placed(replace(info, memory_cap=limits.cap_for(info, terms, cards)))
    except UsageError as refusal:
        return NotPlaced(str(refusal))


def _best(
    candidates: Sequence[str], gpus: Mapping[str, GpuStatus], others: Collection[Kernel], now: float
) -> str:
    """Of equals, the first."""
    largest = max((gpus[gpu].memory_total or 0 for gpu in candidates if gpu in gpus), default=0)

    def score(gpu: str) -> float:
        card = gpus.get(gpu)
        free = (
            card.memory_free / largest if card and card.memory_free is not None and largest else UNKNOWN_SHARE
        )
        load = card.utilization / 100 if card and card.utilization is not None else UNKNOWN_SHARE
        attached = [kernel for kernel in others if gpu in kernel.reach]
        # One in mid-cell may be about to start CUDA, as when a whole class runs its first cell.
        residents = [kernel for kernel in attached if kernel.executing or not kernel.is_dormant]
        # NVML's figure lags, and the gates' does not.
        load = max(load, min(sum(kernel.compute.share_at(now) for kernel in residents), 1))
        unallocated = sum(not kernel.memory.sampled.get(gpu) for kernel in residents)
        return (
            free
            - FULL_LOAD_COST * load
            - UNALLOCATED_KERNEL_COST * unallocated
            - KERNEL_COST * len(residents)
            - DORMANT_KERNEL_COST * len(attached)
        )

    return max(candidates, key=score)
