"""Who outranks whom.

1. Class first.
2. Inside a class, short goes before long. A kernel is long once it has lately used the GPU for over half of
   the time that it was free to. Being held counts neither way, so ten trainers that each get a tenth of
   the GPU stay long, and a short kernel does not grow long by waiting.
3. A user's short kernels of one class together get only so much of a GPU. Past that, all but the lightest
   count as long, so spreading work over many notebooks gains nothing.
4. Among short kernels, the lightest goes first. Among long ones, the user who has had least of that GPU, and
   of theirs the kernel that has had least: so users get shares by their weights.
5. Whoever has the GPU keeps it until it is clearly ahead, or equals would swap at every call.
"""

import math
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from jupyter_gpushare.scheduling.compute.state import FADING_SECONDS
from jupyter_gpushare.scheduling.kernel import Kernel

LONG_USAGE = 0.5
LIGHT_USAGE = 0.05
USER_SHORT_SHARE = 0.5
# Two equals take turns of twice this.
HOLDER_LEAD_SECONDS = 0.05
# How far a long kernel's own use counts beside its user's: enough to order one user's kernels.
OWN_PART = 0.25

Group = tuple[str, int, str]
"""One user's kernels of one class on one GPU."""


class Rank(NamedTuple):
    """Less is better."""

    level: int
    is_long: bool
    use: float

    def takes_turns_with(self, other: "Rank") -> bool:
        return self.is_long and other.is_long and self.level == other.level


class Usage:
    """Recent use of the GPUs, which fades exponentially."""

    def advance(self, kernels: Collection[Kernel], elapsed: float) -> None:
        kept = math.exp(-elapsed / FADING_SECONDS)
        gained = 1 - kept
        for kernel in kernels:
            kernel.compute.share *= kept
            if kernel.compute.granted or not kernel.compute.claim:
                kernel.compute.usage *= kept
            if kernel.compute.granted:
                kernel.compute.share += gained / 2 if kernel.compute.role == "equal" else gained
                kernel.compute.usage += gained
        # By usage and not by use, which falls once they count as long, and would flip them at every tick.
        short: dict[Group, float] = {}
        for kernel in kernels:
            for key in () if kernel.compute.usage > LONG_USAGE else _groups(kernel):
                short[key] = short.get(key, 0) + kernel.compute.usage
        for kernel in kernels:
            kernel.compute.is_long = kernel.compute.usage > LONG_USAGE or (
                kernel.compute.usage > LIGHT_USAGE
                and any(short.get(key, 0) > USER_SHORT_SHARE for key in _groups(kernel))
            )


def rank_all(kernels: Collection[Kernel]) -> dict[Kernel, Rank]:
    long_ones: defaultdict[Group, list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        for key in _groups(kernel) if kernel.compute.is_long else ():
            long_ones[key].append(kernel)

    def less_lead(kernel: Kernel, use: float) -> float:
        return use - (HOLDER_LEAD_SECONDS / FADING_SECONDS if kernel.compute.granted else 0)

    had = {k: less_lead(k, k.compute.share / k.terms.weight) for k in kernels if k.compute.is_long}
    users_had = {key: sum(had[k] for k in siblings) for key, siblings in long_ones.items()}

    def rank(kernel: Kernel) -> Rank:
        if not kernel.compute.is_long:
            return Rank(kernel.level, False, less_lead(kernel, kernel.compute.usage))
        # Turns go by user. If they went by kernel, one with many would have many short ones, and would gain
        # the work that is still in flight at the end of each.
        uses = (
            users_had[key] + OWN_PART * (had[kernel] - users_had[key] / len(long_ones[key]))
            for key in _groups(kernel)
        )
        return Rank(kernel.level, True, max(uses, default=had[kernel]))

    return {kernel: rank(kernel) for kernel in kernels}


def _groups(kernel: Kernel) -> list[Group]:
    return [(kernel.user, kernel.level, gpu) for gpu in kernel.compute.claim or kernel.reach]
