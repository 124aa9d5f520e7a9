"""What a kernel waits for: memory, or its queued cell's start."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from jupyter_gpushare.model.protocol.memory import DemandKind, DemandReply
from jupyter_gpushare.model.protocol.messages import CellRequest
from jupyter_gpushare.model.values.sizes import Size
from jupyter_gpushare.scheduling.events import Demand

NEVER = float("-inf")


@dataclass
class Need:
    """A wait for memory."""

    kind: DemandKind | Literal["cell"]
    since: float
    insists: bool = False
    """The kernel has just been refused, and so has had its chance to free a cache."""
    demand: Demand | None = None
    needed: Mapping[str, int] = field(default_factory=dict)
    free: Mapping[str, int] = field(default_factory=dict)
    measured_at: float = NEVER
    reply: DemandReply | None = None
    """What its present demand has been answered."""
    answered_at: float = NEVER
    is_owed_a_turn: bool = False
    looked_at: float = NEVER
    """When it was last found that nothing could be done for it."""
    position: int = 0
    reason: str = ""

    @property
    def is_bounded(self) -> bool:
        return self.kind in ("allocation", "driver")

    def take(self, demand: Demand, measured_at: float) -> None:
        self.demand, self.needed, self.free = demand, demand.needed, demand.free
        self.measured_at, self.reply, self.looked_at = measured_at, None, NEVER


@dataclass
class Cell:
    request: CellRequest
    declared_at: float
    phase: Literal["waiting", "clearing", "running", "refused"]
    """An exclusive cell is `clearing` while the others' work in flight runs out."""
    was_long: bool = False
    behind_own_at: float = NEVER
    """When it last stood behind a cell of its own user's while another user waited."""
    standing: tuple[float, int, float] = (0, 0, 0)
    """Less is further ahead in the line."""
    phase_since: float = 0
    retry_at: float = 0
    failed_clearings: int = 0
    position: int = 0
    reason: str = ""
    memory: Size | None = None
    """What it asked for, or else what it took last time."""
    lacks_memory: bool = False
    was_short: bool = False
    """Its reason already says by how much."""
    has_lapsed: bool = False
    """It goes on, but is no longer exclusive."""
    need: Need | None = None
    """Set while memory is all that it waits for."""
    memory_at_start: Mapping[str, int] | None = None
    parked_at_start: Mapping[str, int] = field(default_factory=dict)
    taken: dict[str, int] = field(default_factory=dict)
    """The most that the kernel has grown by since."""

    @property
    def is_queued(self) -> bool:
        return self.phase in ("waiting", "clearing")

    @property
    def arrived_at(self) -> float:
        """It may have begun to wait under an earlier broker."""
        return self.declared_at - self.request.waited

    def waited(self, now: float) -> float:
        return now - self.arrived_at
