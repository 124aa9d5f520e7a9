"""A kernel's part in who runs. Only `compute` writes it."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

from jupyter_gpushare.model.status.reasons import Reason
from jupyter_gpushare.scheduling.config import NEVER
from jupyter_gpushare.scheduling.events import Orders

FADING_SECONDS = 4.0
NOTICEABLE_SHARE = 0.25

Role = Literal["lead", "guest", "equal"]
Neighbour = TypeVar("Neighbour")


@dataclass
class Interval(Generic[Neighbour]):
    """Time with the GPU, alone or beside one partner, over which a kernel's pace is measured."""

    partner: Neighbour | None
    role: Role | None
    seconds: float = 0
    launches: int = 0
    blocked: float = 0


@dataclass(frozen=True)
class Decision(Generic[Neighbour]):
    verb: str
    other: Neighbour
    because: Reason


@dataclass
class Delay:
    """A stretch of time in which a kernel is held again and again, or all the way through."""

    first_held: float
    last_held: float
    is_a_stop: bool
    """It gets no turn until another's cell ends."""
    lost: float = 0

    @property
    def is_noticeable(self) -> bool:
        return self.lost >= max(1, NOTICEABLE_SHARE * (self.last_held - self.first_held))


@dataclass
class ComputeState(Generic[Neighbour]):
    claim: frozenset[str] = frozenset()
    """The GPUs on which it has work running, just finished or waiting at the gate."""
    claim_began: float = NEVER
    claimed_at: float = NEVER
    drained: bool = False
    """It is held, and it is certain that nothing of it runs."""
    stopped: bool = False
    """It is drained, or its work stands at a wait."""
    used: frozenset[str] = frozenset()
    """Where its living processes have ever had work."""
    launches: int = 0
    blocked: float = 0

    usage: float = 0
    """The share of its recent time that it used the GPU, leaving out the time that it was held."""
    share: float = 0
    """The share of all recent time that it had the GPU."""
    resting_since: float | None = None
    """While it rests, `usage` and `share` stand as they were then."""
    is_long: bool = False

    granted: bool = False
    """It has a claim, and the GPU."""
    last_ran: float = NEVER
    orders: Orders | None = None
    """The latest that it was given."""
    is_shut_out: bool = False
    """It is held for the length of another's exclusive or measuring cell."""
    shut_out_at: float = NEVER
    counts_towards_limit: bool = False
    """Of the kernels that its user may have on the GPUs."""
    held_by: Neighbour | None = None
    partner: Neighbour | None = None
    """Who runs beside it."""
    role: Role | None = None
    decision: Decision[Neighbour] | None = None
    """Why it last yielded, or ran beside another."""
    yields_to: Reason = ""
    """Who last went first, and by what right."""
    delay: Delay | None = None

    intervals: dict[Hashable, Interval[Neighbour]] = field(default_factory=dict)
    """The open ones, by the partner's work."""
    interval: Interval[Neighbour] | None = None
    is_split: bool = False
    """An interval of this cell has already ended."""

    def share_at(self, now: float) -> float:
        return self.share * self._kept(now)

    def rest(self, now: float) -> None:
        self.resting_since, self.is_shut_out, self.delay = now, False, None
        self.granted, self.partner, self.role, self.held_by = False, None, None, None

    def resume(self, now: float) -> None:
        kept = self._kept(now)
        self.share, self.usage, self.resting_since = self.share * kept, self.usage * kept, None

    def _kept(self, now: float) -> float:
        return 1 if self.resting_since is None else math.exp((self.resting_since - now) / FADING_SECONDS)
