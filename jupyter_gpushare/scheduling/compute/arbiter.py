"""Decides whose launches go through.

- Only a kernel with a claim counts, and each GPU goes to one claimant at a time, in order of rank. A kernel
  gets all the GPUs that it claims, or is held on all of them.
- A second one runs beside it where the two are known to get along: see pairing.py.
- An exclusive cell holds everyone else on its GPUs, with no floor. Where a gate cannot tell that all its
  work has stopped, as with a graph that has branches, that work runs to its end before the cell begins.
- A measuring cell holds its own user's kernels, but for its companions, which run whenever it could. It ranks
  below everyone else. A kernel that only observes is left out altogether.
- An active kernel with no claim gets in advance the orders that one would earn it, so that its first launch
  need not ask. A resting one that shares a GPU does have to ask.
"""

from collections import Counter
from collections.abc import Collection

from jupyter_gpushare.scheduling.compute import delays
from jupyter_gpushare.scheduling.compute.bounds import Bounds
from jupyter_gpushare.scheduling.compute.floor import Floor
from jupyter_gpushare.scheduling.compute.pairing import Pairing
from jupyter_gpushare.scheduling.compute.ranking import Rank, Usage, rank_all
from jupyter_gpushare.scheduling.compute.state import ComputeState
from jupyter_gpushare.scheduling.config import Config
from jupyter_gpushare.scheduling.events import ClaimChanged, Orders, Tick
from jupyter_gpushare.scheduling.kernel import Kernel
from jupyter_gpushare.scheduling.kernels import Kernels

TURNS_TICK_SECONDS = 0.01
# A claim's end rings. Time alone can only make the holder long, or a turn of the floor due.
OUTRANKED_TICK_SECONDS = 0.05
TIME_TO_STOP_SECONDS = 0.05


class Arbiter:
    def __init__(self, config: Config, everyone: Kernels) -> None:
        self._config, self._everyone = config, everyone
        self.pairing = Pairing(config.tolerance)
        self._usage = Usage()
        self._floors: dict[str, Floor] = {}
        self._situations: dict[str, tuple[int, bool]] = {}
        """All that the orders of the kernels resting on each GPU depend on."""
        self._on_gpus: Counter[str] = Counter()
        """How many kernels each user has that count towards their limit."""
        self._recounted: set[str] = set()
        self._has_equals = False

    def advance(self, elapsed: float, now: float) -> None:
        """Account for the time since the last decision."""
        kernels = self._everyone.active.values()
        self._usage.advance(kernels, elapsed)
        self.pairing.advance(kernels, elapsed)
        delays.advance(kernels, elapsed, now)
        for kernel in kernels:
            if kernel.compute.claim:
                kernel.compute.claimed_at = now
            if kernel.compute.partner:
                kernel.tally.blame(kernel.compute.partner, 0, beside=elapsed)
            elif kernel.compute.held_by and kernel.compute.stopped:
                kernel.tally.blame(kernel.compute.held_by, elapsed)
        for floor in self._floors.values():
            floor.advance(elapsed, self._config.floor)

    def take_claim(self, kernel: Kernel, claim: ClaimChanged, now: float) -> None:
        state = kernel.compute
        if not state.claim:
            state.claim_began = now
        state.claim, state.drained, state.used = claim.gpus, claim.drained, claim.used
        state.stopped = claim.stopped or claim.drained
        state.granted &= bool(claim.gpus)
        self.pairing.take_progress(kernel, claim.launches, claim.blocked, now)
        self.pairing.end_cell_if_over(kernel, now)

    def take_progress(self, tick: Tick, now: float) -> None:
        for name, count in tick.launches.items():
            self.pairing.take_progress(self._everyone.by_id[name], count, tick.blocked.get(name, 0), now)

    def tick_delays(self) -> list[float]:
        kernels = self._everyone.active.values()
        within = [self.pairing.look_within(kernel) for kernel in kernels if kernel.compute.partner]
        if any(kernel.compute.claim and not kernel.compute.granted for kernel in kernels):
            is_timing_a_turn = self._has_equals or any(f.guest or f.leaving for f in self._floors.values())
            within.append(TURNS_TICK_SECONDS if is_timing_a_turn else OUTRANKED_TICK_SECONDS)
        return within

    def forget(self, kernel: Kernel) -> None:
        self._count(kernel, False)
        # Its neighbours still name it, and must not keep a chain of others alive through it.
        kernel.compute = ComputeState()

    def decide(self, now: float) -> list[Orders]:
        """The orders that have changed."""
        for kernel in self._everyone.active.values():
            self._count(kernel, kernel.has_a_place)
        settled, kernels = self._everyone.settle(now), self._everyone.active.values()
        scheduled = [kernel for kernel in kernels if not kernel.info.observed]
        for kernel in kernels:
            kernel.compute.partner = kernel.compute.role = kernel.compute.held_by = None
        measured, set_aside = _measured(scheduled)
        shut_out = _shut_out(scheduled) | set_aside
        ranked = [kernel for kernel in scheduled if kernel not in measured and kernel not in set_aside]
        ranks = rank_all(ranked)
        holders, granted = self._grant(
            [k for k in ranked if k.compute.claim and k not in shut_out], ranks, now
        )
        bounds = Bounds(self._config.in_flight, ranked, self._everyone)
        unranked = {
            k for k in kernels if k.info.observed or (k in measured and holders.keys().isdisjoint(k.reach))
        }
        unhindered = unranked - shut_out
        granted |= {kernel for kernel in unhindered if kernel.compute.claim}
        alone = [kernel for kernel in scheduled if kernel.is_alone_on_gpu]
        owners = holders | {
            gpu: kernel for kernel in alone if kernel not in shut_out for gpu in kernel.info.gpus
        }

        changed: list[Orders] = []
        clearing = {gpu for k in alone if k.cell and k.cell.phase == "clearing" for gpu in k.info.gpus}
        for kernel in kernels:
            if kernel in shut_out and not kernel.compute.is_shut_out:
                kernel.compute.shut_out_at = now
            kernel.compute.granted, kernel.compute.is_shut_out = kernel in granted, kernel in shut_out
            if kernel.compute.granted:
                kernel.compute.last_ran = now
            if kernel in unhindered:
                hold = False
            elif kernel.compute.claim or kernel in shut_out or kernel in measured:
                hold = not kernel.compute.granted
            elif kernel.is_exclusive:
                hold = False
            else:
                hold = any(ranks[holders[gpu]] <= ranks[kernel] for gpu in kernel.reach if gpu in holders)
            if hold and kernel.compute.claim:
                kernel.compute.held_by = next(
                    (owners[g] for g in kernel.compute.claim if owners.get(g, kernel) is not kernel), None
                )
            bound = bounds.of_measured(kernel) if kernel in measured else bounds.of_ranked(kernel)
            is_late = kernel in shut_out and now - kernel.compute.shut_out_at > TIME_TO_STOP_SECONDS
            must_finish = is_late and not kernel.compute.drained and bool(clearing & kernel.compute.claim)
            changed += self._order(kernel, hold, bound, must_finish)
        delays.note(kernels, now)
        taken = {gpu for kernel in alone for gpu in kernel.info.gpus}
        for kernel in dict.fromkeys([*settled, *self._disturbed(taken, bounds)]):
            hold = not kernel.info.observed and bool(bounds.shared(kernel) or taken & kernel.reach)
            changed += self._order(kernel, hold, bounds.of_ranked(kernel))
        # Closing first keeps two kernels from meeting on the GPU.
        return sorted(changed, key=lambda orders: not orders.hold)

    def _count(self, kernel: Kernel, counts: bool) -> None:
        if counts != kernel.compute.counts_towards_limit:
            kernel.compute.counts_towards_limit = counts
            self._on_gpus[kernel.user] += 1 if counts else -1
            self._recounted.add(kernel.user)

    def _disturbed(self, taken: set[str], bounds: Bounds) -> list[Kernel]:
        """The resting kernels whose orders may have changed."""
        everyone, users, self._recounted = self._everyone, self._recounted, set()
        situations = {gpu: (min(bounds.rivals_on(gpu), 2), gpu in taken) for gpu in everyone.gpus()}
        gpus = [gpu for gpu, situation in situations.items() if situation != self._situations.get(gpu)]
        self._situations = situations
        limited = [k for k in everyone.by_id.values() if k.terms.kernels is not None] if users else []
        siblings = [kernel for kernel in limited if kernel.user in users and kernel.id not in everyone.active]
        return [*siblings, *(kernel for gpu in gpus for kernel in everyone.resting_on(gpu))]

    def _order(
        self, kernel: Kernel, hold: bool, bound: float | None, must_finish: bool = False
    ) -> list[Orders]:
        kernel.compute.drained &= hold
        kernel.compute.stopped &= hold
        most = kernel.terms.kernels
        is_barred = most is not None and kernel.is_dormant and self._on_gpus[kernel.user] >= most
        orders = Orders(kernel.id, hold, bound, is_barred, must_finish)
        if orders == kernel.compute.orders:
            return []
        kernel.compute.orders = orders
        return [orders]

    def _grant(
        self, claimants: list[Kernel], ranks: dict[Kernel, Rank], now: float
    ) -> tuple[dict[str, Kernel], set[Kernel]]:
        claimed = {gpu for kernel in claimants for gpu in kernel.compute.claim}
        self._floors = {gpu: self._floors.get(gpu) or Floor() for gpu in sorted(claimed)}
        guests = {floor.choose_guest(gpu, claimants, now) for gpu, floor in self._floors.items()}

        holders: dict[str, Kernel] = {}
        granted, refused = set(), []
        for kernel in sorted(claimants, key=lambda k: (not k.is_exclusive, k not in guests, ranks[k])):
            if holders.keys().isdisjoint(kernel.compute.claim):
                granted.add(kernel)
                holders |= dict.fromkeys(kernel.compute.claim, kernel)
            else:
                refused.append(kernel)

        leads = [k for k in dict.fromkeys(holders.values()) if not k.is_exclusive and k not in guests]
        for lead, partner in self.pairing.pair_up(holders, leads, refused, ranks, now).items():
            lead.compute.partner, partner.compute.partner = partner, lead
            granted.add(partner)
            refused.remove(partner)

        for gpu, floor in self._floors.items():
            holder = holders.get(gpu)
            floor.outranked = [
                kernel
                for kernel in refused
                if holder
                and gpu in kernel.compute.claim
                and not ranks[kernel].takes_turns_with(ranks[holder])
            ]
        self._has_equals = any(
            ranks[kernel][:2] == ranks[holders[gpu]][:2]
            for kernel in refused
            for gpu in holders.keys() & kernel.compute.claim
        )
        return holders, granted


def _measured(kernels: Collection[Kernel]) -> tuple[set[Kernel], set[Kernel]]:
    """The measuring kernels with their companions, and those that are held for them."""
    measured, set_aside = set(), set()
    for kernel in kernels:
        if kernel.cell and kernel.is_measuring:
            near = (k for k in kernels if k.reach.intersection(kernel.info.gpus))
            # An exclusive cell on another GPU may be holding this one, and must be able to end.
            own = [k for k in near if k.user == kernel.user and not k.is_exclusive]
            measured |= {kernel, *(k for k in own if k.id in kernel.cell.request.companions)}
            set_aside.update(own)
    return measured, set_aside - measured


def _shut_out(kernels: Collection[Kernel]) -> set[Kernel]:
    owners = {gpu: kernel for kernel in kernels if kernel.is_exclusive for gpu in kernel.info.gpus}
    shut_out = {kernel for kernel in kernels if not kernel.is_exclusive and owners.keys() & kernel.reach}
    # An exclusive cell's child can stray onto another's GPU. Where two do so to each other, one must go on.
    for kernel in sorted(set(owners.values()), key=lambda kernel: kernel.id):
        if {owners[gpu] for gpu in kernel.compute.claim if gpu in owners} - shut_out - {kernel}:
            shut_out.add(kernel)
    return shut_out
