"""A kernel's part in who stays on the GPU. Only `memory` writes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from jupyter_gpushare.model.protocol.memory import DemandKind, DemandReply, MoveOutcome
from jupyter_gpushare.scheduling.config import NEVER, PAUSED_SECONDS
from jupyter_gpushare.scheduling.events import Demand, Holdings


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
    place: int = 0
    why: str = ""

    @property
    def is_bounded(self) -> bool:
        return self.kind in ("allocation", "driver", "context")

    def take(self, demand: Demand, measured_at: float) -> None:
        self.demand, self.needed, self.free = demand, demand.needed, demand.free
        self.measured_at, self.reply, self.looked_at = measured_at, None, NEVER


@dataclass
class Promise:
    """How much a running queued cell has taken of the memory that it was promised."""

    serial: int
    at_start: Mapping[str, int]
    parked_at_start: Mapping[str, int]
    taken: dict[str, int] = field(default_factory=dict)
    """The most that the kernel has grown by since."""


@dataclass
class MemoryState:
    used_gpu_at: float
    """The beginning and the end of a cell count too."""
    busy_since: float
    sampled: Mapping[str, int] = field(default_factory=dict)
    """NVML's figure, with its contexts."""
    holdings: Holdings = field(default_factory=Holdings)
    need: Need | None = None
    """Of a call that waits."""
    cell_need: Need | None = None
    """Of a queued cell that waits for nothing else."""
    promise: Promise | None = None
    leaving_since: float | None = None
    bytes_leaving: int = 0
    last_outcome: MoveOutcome = "done"
    spared_until: float = NEVER
    """After a park that did not work."""
    was_evicted: bool = False
    """It was parked in the middle of its work."""
    refused_at: float = NEVER
    impatient_until: float = NEVER

    @property
    def held(self) -> int:
        return sum(self.holdings.resident.values()) + sum(self.holdings.parked.values())

    def note_gpu_use(self, now: float) -> None:
        if now - self.used_gpu_at >= PAUSED_SECONDS:
            self.busy_since = now
        self.used_gpu_at = now
