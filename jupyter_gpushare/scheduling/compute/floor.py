"""Outranked work shares a floor of each GPU's time.

While anyone is outranked, credit builds up. It is spent in turns, each given to the kernel that has gone
longest without the GPU. Time that outranked work gets anyway, in the gaps, pays the credit off, so a cell
of under a second is seldom interrupted. A turn ends early when new short work comes, and its credit is kept.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from jupyter_gpushare.scheduling.kernel import Kernel

TURN_SECONDS = 0.04
PATIENCE_WITH_NEW_WORK = 2
# A job counts as short for longer than this. With patience all that time, a turn could fall due in any cell.
NEW_SECONDS = 1.0
# Work in flight may be waiting for a held launch, and then only its next turn can end it.
DEEPEST_DEBT_SECONDS = 1.0
LONGEST_TURN_SECONDS = 0.2


@dataclass
class Floor:
    """One GPU's account."""

    credit: float = 0
    outranked: list[Kernel] = field(default_factory=list)
    guest: Kernel | None = None
    """Whose turn it is."""
    earlier: set[str] = field(default_factory=set)
    """The kernels that had a claim when that turn began."""
    leaving: Kernel | None = None
    """The last guest, while its work still runs. One launch can outlast many turns."""

    def advance(self, elapsed: float, share: float) -> None:
        if self.leaving and (
            self.leaving.compute.stopped or self.leaving.compute.granted or not self.leaving.compute.claim
        ):
            self.leaving = None
        if self.credit <= -DEEPEST_DEBT_SECONDS:
            self.leaving = None
        if self.guest or self.leaving:
            self.credit -= elapsed * (1 - share)
        elif self.outranked:
            self.credit += elapsed * share
        else:
            self.credit = max(self.credit - elapsed, 0)
        # While the broker was stopped the gates were open, and nobody owes anything for that time.
        self.credit = min(max(self.credit, -DEEPEST_DEBT_SECONDS), LONGEST_TURN_SECONDS)

    def choose_guest(self, gpu: str, claimants: Iterable[Kernel], now: float) -> Kernel | None:
        present = [kernel for kernel in claimants if gpu in kernel.compute.claim]
        if guest := self.guest:
            newcomers = (kernel for kernel in present if kernel.id not in self.earlier)
            gives_way = any(k.level <= guest.level and not k.compute.is_long for k in newcomers)
            if gives_way or self.credit <= 0 or gpu not in guest.compute.claim:
                self.guest, self.leaving = None, guest
        elif self.credit >= _credit_for_a_turn(present, now):
            self.earlier = {kernel.id for kernel in present}
            waiting = [kernel for kernel in self.outranked if gpu in kernel.compute.claim]
            self.guest = min(waiting, key=lambda kernel: kernel.compute.last_ran, default=None)
        return self.guest


def _credit_for_a_turn(claimants: list[Kernel], now: float) -> float:
    """More while there is new short work, so that it can end first."""
    is_new = any(not k.compute.is_long and now - k.compute.claim_began < NEW_SECONDS for k in claimants)
    return TURN_SECONDS * (PATIENCE_WITH_NEW_WORK if is_new else 1)
