"""What idle kernels hold: offered to the others as free, and parked when their time has come."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from jupyter_gpushare.model.protocol.memory import by_gpu
from jupyter_gpushare.scheduling.config import PAUSED_SECONDS, Config
from jupyter_gpushare.scheduling.kernel import Kernel
from jupyter_gpushare.scheduling.memory.victims import SETTLING_SECONDS, host_room, is_idle


@dataclass(frozen=True)
class Offers:
    """What idle kernels would give up on each GPU."""

    total: Mapping[str, int] = field(default_factory=dict)
    by_kernel: Mapping[str, Mapping[str, int]] = field(default_factory=dict)

    def to(self, kernel: Kernel) -> dict[str, int]:
        own = self.by_kernel.get(kernel.id, {})
        gpus = () if kernel.info.observed else self.total.keys() & kernel.reach
        return {gpu: self.total[gpu] - own.get(gpu, 0) for gpu in gpus}


def offers(kernels: Collection[Kernel], config: Config, now: float) -> Offers:
    idle = [
        kernel
        for kernel in kernels
        if kernel.memory.holdings.movable
        and kernel.memory.spared_until <= now + PAUSED_SECONDS
        and is_idle(kernel, now)
    ]
    sizes = {kernel.id: kernel.memory.holdings.movable for kernel in _parkable(idle, kernels, config)}
    return Offers(by_gpu(sizes.values()), sizes)


def due_for_parking(
    kernels: Collection[Kernel], draining: frozenset[str], config: Config, now: float
) -> list[Kernel]:
    due = []
    for kernel in kernels:
        is_in_the_way = draining and not draining.isdisjoint(kernel.memory.holdings.movable)
        after = SETTLING_SECONDS if is_in_the_way else kernel.terms.idle_parking
        if after is not None and now >= kernel.memory.spared_until and is_idle(kernel, now, after):
            due.append(kernel)
    return _parkable(due, kernels, config)


def _parkable(candidates: list[Kernel], kernels: Collection[Kernel], config: Config) -> list[Kernel]:
    """As many as the budget for host RAM has room for."""
    chosen, budget = [], host_room(kernels, config) if candidates else 0
    for kernel in candidates:
        size = sum(kernel.memory.holdings.movable.values())
        if 0 < size <= budget and kernel.may_be_parked and not kernel.is_alone_on_gpu:
            chosen.append(kernel)
            budget -= size
    return chosen
