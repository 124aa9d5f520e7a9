"""Chooses whom to park for a kernel that lacks memory: the fewest that are enough, or nobody.

1. Idle kernels: the lowest class first, and in it the longest idle. A kernel is idle a second after its last
   cell. It takes ten seconds without GPU work if it is still in a cell or has children at work, if it has a
   higher class than the one that asks, or if that one was itself parked in mid-cell. Otherwise two notebooks
   in "Run All" would swap at every cell.
2. Where the setting allows, idle kernels deeply, which frees their contexts too.
3. For an allocation, kernels that wait behind it for memory: otherwise neither could go on.
4. Running kernels of a lower class.
5. For a wake, running kernels of its own class that have had a turn, which is long beside a swap.

Nobody is parked in an exclusive cell, or beyond the budget for host RAM.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from jupyter_gpushare.model.protocol.memory import MoveKind
from jupyter_gpushare.scheduling.config import PAUSED_SECONDS, Config
from jupyter_gpushare.scheduling.events import Park
from jupyter_gpushare.scheduling.kernel import Kernel
from jupyter_gpushare.scheduling.memory.state import Need

SETTLING_SECONDS = 1.0
BYTES_A_TURN_SECOND = 1 << 29
"""A tenth of the speed at which memory goes out and comes back."""


@dataclass(frozen=True)
class Victim:
    kernel: Kernel
    frees: Mapping[str, int]
    order: Park


def is_idle(kernel: Kernel, now: float, seconds: float = SETTLING_SECONDS) -> bool:
    if kernel.executing or kernel.memory.holdings.is_unattended:
        seconds = max(seconds, PAUSED_SECONDS)
    return (
        not kernel.compute.claim and kernel.memory.need is None and now - kernel.memory.used_gpu_at >= seconds
    )


def host_room(kernels: Collection[Kernel], config: Config) -> int:
    """What is left of the budget."""
    return config.host_budget - sum(
        sum(k.memory.holdings.parked.values()) + k.memory.bytes_leaving
        for k in kernels
        if k.memory.holdings.parked or k.memory.bytes_leaving
    )


class Victims:
    """The choice for one need, at one moment."""

    def __init__(
        self,
        asker: Kernel,
        need: Need,
        lack: Mapping[str, int],
        promised: Mapping[str, int],
        kernels: Collection[Kernel],
        config: Config,
        now: float,
    ) -> None:
        self._asker, self._need, self._lack, self._config, self._now = asker, need, lack, config, now
        self._lack_without_promises = {gpu: size - promised[gpu] for gpu, size in lack.items()}
        # Its own copy is given back as soon as it has woken.
        self._host_room = host_room(kernels, config) + sum(asker.memory.holdings.parked.values())
        others = [k for k in kernels if k is not asker and k.may_be_parked and lack.keys() & k.reach]
        self._others = sorted(others, key=lambda kernel: (-kernel.level, kernel.memory.used_gpu_at))
        self._ready = [kernel for kernel in self._others if now >= kernel.memory.spared_until]

    def idle(self, may_go_deep: bool) -> list[Victim] | None:
        idle = [kernel for kernel in self._ready if self._is_idle(kernel)]
        is_deep = self._config.deep_parking and may_go_deep
        return self._enough(self._idle_ones()) or (
            self._enough(map(_deeply_if_able, idle)) if is_deep else None
        )

    def running(self) -> list[Victim] | None:
        others = [
            kernel for kernel in self._ready if not self._is_idle(kernel) and not kernel.is_alone_on_gpu
        ]
        rules = (self._waits_behind, self._is_of_lower_class, self._has_had_its_turn)
        running = dict.fromkeys(kernel for rule in rules for kernel in others if rule(kernel))
        return self._enough([*self._idle_ones(), *(_remapped(kernel, "park") for kernel in running)])

    def will_be_idle_soon(self) -> bool:
        resting = (k for k in self._ready if self._is_idle(k) or is_idle(k, self._now + SETTLING_SECONDS))
        return self._enough(_remapped(kernel, "park") for kernel in resting) is not None

    def could_ever_suffice(self, from_level: int = 0) -> bool:
        return self._enough(self._able(from_level)) is not None

    def is_worth_a_wait(self) -> bool:
        """What a running cell was promised comes free when it ends."""
        return self._enough(self._able(), self._lack_without_promises) is not None

    def own_memory_could_suffice(self) -> bool:
        freed = [self._asker.memory.holdings.resident, *(victim.frees for victim in self._idle_ones())]
        return _covers(freed, self._lack)

    def lacks_only_host_ram(self) -> bool:
        everything = [kernel.memory.holdings.movable for kernel in self._others]
        is_short = any(k.memory.last_outcome == "host full" for k in self._others) or (
            sum(sum(sizes.values()) for sizes in everything) > self._host_room
        )
        return is_short and _covers(everything, self._lack) and not self.could_ever_suffice()

    def _able(self, from_level: int = 0) -> list[Victim]:
        soon = self._now + PAUSED_SECONDS
        return [
            _remapped(k, "park")
            for k in self._others
            if k.level >= from_level and k.memory.spared_until <= soon
        ]

    def _is_idle(self, kernel: Kernel) -> bool:
        is_wary = kernel.level < self._asker.level or self._asker.memory.was_evicted
        seconds = PAUSED_SECONDS if is_wary else SETTLING_SECONDS
        return is_idle(kernel, self._now, seconds) and not kernel.is_alone_on_gpu

    def _idle_ones(self) -> list[Victim]:
        return [_remapped(kernel, "park if idle") for kernel in self._ready if self._is_idle(kernel)]

    def _waits_behind(self, kernel: Kernel) -> bool:
        theirs = kernel.memory.need
        if theirs is None or theirs.reply == "go" or self._need.kind == "cell":
            return False
        is_behind = (kernel.level, theirs.since) >= (self._asker.level, self._need.since)
        return is_behind and (self._need.kind != "wake" or theirs.kind == "wake")

    def _is_of_lower_class(self, kernel: Kernel) -> bool:
        return kernel.level > self._asker.level

    def _has_had_its_turn(self, kernel: Kernel) -> bool:
        turn = max(
            self._config.memory_turn, sum(kernel.memory.holdings.movable.values()) / BYTES_A_TURN_SECOND
        )
        is_equal = kernel.level == self._asker.level
        return self._need.kind == "wake" and is_equal and self._now - kernel.memory.busy_since >= turn

    def _enough(
        self, candidates: Iterable[Victim], lack: Mapping[str, int] | None = None
    ) -> list[Victim] | None:
        chosen: list[Victim] = []
        lack, host_room = lack or self._lack, self._host_room
        for victim in candidates:
            size = sum(victim.frees.values())
            if size > host_room or not any(victim.frees.get(gpu) for gpu in lack if lack[gpu] > 0):
                continue
            chosen.append(victim)
            host_room -= size
            lack = {gpu: lack[gpu] - victim.frees.get(gpu, 0) for gpu in lack}
        if any(size > 0 for size in lack.values()):
            return None
        # A large one at the end can make small ones before it needless.
        for victim in reversed(chosen[:-1]):
            if all(lack[gpu] + victim.frees.get(gpu, 0) <= 0 for gpu in lack):
                chosen.remove(victim)
                lack = {gpu: lack[gpu] + victim.frees.get(gpu, 0) for gpu in lack}
        return chosen


def _remapped(kernel: Kernel, kind: MoveKind) -> Victim:
    return Victim(kernel, kernel.memory.holdings.movable, Park(kernel.id, kind))


def _deeply_if_able(kernel: Kernel) -> Victim:
    if not kernel.memory.holdings.may_be_checkpointed or kernel.executing or not kernel.memory.sampled:
        return _remapped(kernel, "park if idle")
    return Victim(kernel, kernel.memory.sampled, Park(kernel.id, "park if idle", deep=True))


def _covers(freed: Collection[Mapping[str, int]], lack: Mapping[str, int]) -> bool:
    return all(sum(sizes.get(gpu, 0) for sizes in freed) >= lack[gpu] for gpu in lack)
