"""Chooses what to park for one need: just enough, or nothing.

Idle kernels go first. Then, where the setting allows, idle kernels deeply, which frees their contexts too.
Then kernels that wait for memory, and last those at work, each from the back of the order.
"""

from collections.abc import Collection, Iterable, Mapping

from jupyter_gpushare.scheduling.config import PAUSED_SECONDS, Config
from jupyter_gpushare.scheduling.kernel import Kernel
from jupyter_gpushare.scheduling.memory import parks
from jupyter_gpushare.scheduling.memory.order import (
    SETTLING_SECONDS,
    first_to_go,
    is_expected,
    is_idle,
    is_in_a_cell,
    standing,
)
from jupyter_gpushare.scheduling.memory.parks import Plan
from jupyter_gpushare.scheduling.memory.state import Need

# Most cells end within this time, and their kernel can then be parked as idle.
PATIENCE_SECONDS = 2 * SETTLING_SECONDS


class Victims:
    """The choice for one need, at one moment."""

    def __init__(
        self,
        asker: Kernel,
        need: Need,
        lack: Mapping[str, int],
        kernels: Collection[Kernel],
        may_go_deep: bool,
        config: Config,
        now: float,
    ) -> None:
        self._asker, self._need, self._lack, self._config, self._now = asker, need, lack, config, now
        self._standing, self._may_go_deep = standing(asker, config, now), may_go_deep and not need.is_hinted
        # Its own copy is given back as soon as it has woken.
        own = sum(asker.memory.holdings.parked.values()) if need.kind in ("wake", "cell") else 0
        self._host_room = parks.host_room(kernels, config) + own
        holders = (k for k in kernels if may_go_deep or k.memory.holdings.movable or k.memory.holdings.stack)
        others = [k for k in holders if k is not asker and k.why_it_stays is None and lack.keys() & k.reach]
        self._idle = dict.fromkeys(sorted(filter(self._is_idle, others), key=lambda k: first_to_go(k, now)))
        self._busy = sorted(
            (kernel for kernel in others if kernel not in self._idle),
            key=lambda kernel: (kernel.memory.need is not None, standing(kernel, config, now)),
            reverse=True,
        )

    def idle(self) -> list[Plan] | None:
        idle = self._ready(self._idle)
        if self._need.is_hinted:
            return self._enough([k for k in idle if not is_in_a_cell(k) and not is_expected(k, self._now)])
        return self._enough(idle)

    def at_no_cost(self) -> list[Plan] | None:
        """From idle kernels, and from those behind that are parked in part already."""
        parked = (
            kernel for kernel in self._busy if kernel.memory.holdings.is_parked and self._gives_way(kernel)
        )
        return self.idle() if self._need.is_hinted else self._enough(self._ready([*self._idle, *parked]))

    def behind(self) -> list[Plan] | None:
        return self._enough(self._ready([*self._idle, *filter(self._gives_way, self._busy)]))

    def will_be_idle_soon(self) -> bool:
        """Or will have ended a park, and can give more."""
        soon = [kernel for kernel in self._busy if is_idle(kernel, self._now + SETTLING_SECONDS)]
        is_early = self._now - self._need.since < PATIENCE_SECONDS
        return is_early and self._enough(self._able([*self._idle, *soon])) is not None

    def could_ever_free(self, lack: Mapping[str, int], more_host_room: int = 0) -> bool:
        return self._enough(self._able([*self._idle, *self._busy]), lack, more_host_room) is not None

    def own_memory_could_suffice(self) -> bool:
        idle, own = self._ready(self._idle), self._asker.memory.holdings.resident
        return all(
            own.get(gpu, 0) + sum(kernel.memory.parkable(gpu) for kernel in idle) >= size
            for gpu, size in self._lack.items()
        )

    def lacks_only_host_ram(self) -> bool:
        if self.could_ever_free(self._lack):
            return False
        full = [k for k in (*self._idle, *self._busy) if k.memory.last_outcome == "host full"]
        everyone = dict.fromkeys([*self._able([*self._idle, *self._busy]), *full])
        return self._enough(everyone, more_host_room=1 << 62) is not None

    def _ready(self, kernels: Iterable[Kernel]) -> list[Kernel]:
        return [kernel for kernel in kernels if parks.can_be_parked(kernel, self._now)]

    def _able(self, kernels: Iterable[Kernel]) -> list[Kernel]:
        return [kernel for kernel in kernels if parks.could_be_parked(kernel, self._now)]

    def _is_idle(self, kernel: Kernel) -> bool:
        """One that was itself put out in mid-cell would otherwise swap with a notebook at its every cell."""
        is_wary = kernel.level < self._asker.level or self._asker.memory.was_evicted
        return is_idle(kernel, self._now, PAUSED_SECONDS if is_wary else SETTLING_SECONDS)

    def _gives_way(self, kernel: Kernel) -> bool:
        ours, theirs, need = self._standing, standing(kernel, self._config, self._now), kernel.memory.need
        if need and need.is_acting_on_go(self._now):
            return False
        if need and need.is_blocked(self._now):
            return True
        if theirs.level != ours.level:
            return theirs.level > ours.level
        if self._need.kind == "cell" or self._now - ours.queued_at < min(
            PATIENCE_SECONDS, self._config.memory_turn
        ):
            return False
        # One that is ahead but cannot be served has no use for its memory, and keeps its place.
        return theirs > ours or bool(need and need.is_stalled(self._now))

    def _enough(
        self,
        candidates: Collection[Kernel],
        lack: Mapping[str, int] | None = None,
        more_host_room: int = 0,
        deeply: bool = False,
    ) -> list[Plan] | None:
        chosen, lacks_host_ram = list[Plan](), False
        left, host_room = dict(self._lack if lack is None else lack), max(self._host_room + more_host_room, 0)
        for kernel in candidates:
            if all(size <= 0 for size in left.values()):
                break
            plan = self._plan(kernel, left, deeply)
            lacks_host_ram |= plan.host_bytes > host_room
            if plan.host_bytes <= host_room and any(plan.frees.get(gpu) for gpu in left if left[gpu] > 0):
                chosen.append(plan)
                host_room -= plan.host_bytes
                left = {gpu: size - plan.frees.get(gpu, 0) for gpu, size in left.items()}
        if any(size > 0 for size in left.values()):
            # Small ones may have used up the host RAM that a large one needs.
            by_size = (
                sorted(candidates, key=lambda k: -sum(map(k.memory.parkable, left))) if lacks_host_ram else []
            )
            if chosen and by_size and by_size != list(candidates):
                return self._enough(by_size, lack, more_host_room, deeply)
            is_last_try = deeply or not self._may_go_deep
            return None if is_last_try else self._enough(candidates, lack, more_host_room, deeply=True)
        # One that can only go whole may make smaller ones before it needless.
        for plan in reversed(chosen[:-1]):
            if all(left[gpu] + plan.frees.get(gpu, 0) <= 0 for gpu in left):
                chosen.remove(plan)
                left = {gpu: size + plan.frees.get(gpu, 0) for gpu, size in left.items()}
        return chosen

    def _plan(self, kernel: Kernel, lack: Mapping[str, int], deeply: bool) -> Plan:
        memory, holdings = kernel.memory, kernel.memory.holdings
        is_in_use = kernel.executing or kernel.compute.claim or memory.need
        if deeply and holdings.may_be_checkpointed and memory.sampled and not is_in_use:
            return parks.whole(kernel, "park if idle", deep=True)
        wanted = dict(lack)
        for gpu, movable in holdings.movable.items():
            if (
                lack.get(gpu, 0) > holdings.stack.get(gpu, 0)
                and holdings.largest.get(gpu, movable) == movable
            ):
                wanted[gpu] = memory.parkable(gpu)
        return parks.partial(kernel, "park if idle" if kernel in self._idle else "park", wanted)
