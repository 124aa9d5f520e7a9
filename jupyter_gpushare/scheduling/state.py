"""What the scheduler remembers of each kernel."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from jupyter_gpushare.model.config.policy import Terms
from jupyter_gpushare.model.protocol.memory import MoveOutcome
from jupyter_gpushare.model.protocol.messages import KernelInfo
from jupyter_gpushare.model.status.snapshot import KernelState
from jupyter_gpushare.model.values.priority import PRIORITIES, Priority
from jupyter_gpushare.model.values.sizes import Size
from jupyter_gpushare.scheduling.events import Expectation, Holdings, Orders
from jupyter_gpushare.scheduling.waits import NEVER, Cell, Need

# So long without GPU work is no mere gap: it ends a kernel's turn with the memory, even in mid-cell.
PAUSED_SECONDS = 10.0
MOST_NEIGHBOURS = 16
LEVELS = {priority: level for level, priority in enumerate(PRIORITIES)}

Role = Literal["lead", "guest", "equal"]


@dataclass
class Stint:
    """Time with the GPU, alone or beside one partner."""

    partner: "Kernel | None"
    role: Role | None
    seconds: float = 0
    launches: int = 0


class Decision(NamedTuple):
    verb: str
    other: "Kernel"
    why: str


@dataclass
class Tally:
    """What has happened to the latest cell. Neighbours are by user and name."""

    memory_at_start: int = 0
    peak_memory: int = 0
    waited: float = 0
    slowed_by: dict[tuple[str, str], float] = field(default_factory=dict)
    beside: dict[tuple[str, str], float] = field(default_factory=dict)

    def blame(self, kernel: "Kernel", other: "Kernel", slowed: float, beside: float = 0) -> None:
        key = other.user, other.label_for(kernel)
        if key in self.slowed_by or len(self.slowed_by) < MOST_NEIGHBOURS:
            self.slowed_by[key] = self.slowed_by.get(key, 0) + slowed
            self.beside[key] = self.beside.get(key, 0) + beside


@dataclass(eq=False)
class Kernel:
    info: KernelInfo
    user: str
    executing: bool = False
    cell: Cell | None = None
    terms: Terms = field(default_factory=Terms)
    memory_limits: set[Size | None] = field(default_factory=set)
    """Of all the terms that it has had: a lower one applies only from its next attach."""
    memory: dict[str, int] = field(default_factory=dict)
    """With its contexts."""

    holdings: Holdings = field(default_factory=Holdings)
    need: Need | None = None
    used_gpu_at: float = 0
    """The beginning and the end of a cell count too."""
    busy_since: float = 0
    leaving_since: float | None = None
    bytes_leaving: int = 0
    last_outcome: MoveOutcome = "done"
    spared_until: float = NEVER
    """After a park that did not work."""
    was_evicted: bool = False
    """It was parked in the middle of its work."""
    refused_at: float = NEVER
    impatient_until: float = NEVER

    claim: frozenset[str] = frozenset()
    drained: bool = False
    used: frozenset[str] = frozenset()
    reach: frozenset[str] = frozenset()
    """The GPUs that its next launch might go to."""
    claimed_at: float = NEVER
    faded_at: float = 0
    rested_as: int = 0
    """New each time that it comes to rest."""
    counts_towards_limit: bool = False

    granted: bool = False
    """It has a claim, and the GPU."""
    last_ran: float = NEVER
    active_at: float = 0
    """When it last ran a cell or used a GPU."""
    appetite: float = 0
    """The share of its recent time that it used the GPU, leaving out the time that it was held."""
    share: float = 0
    """The share of all recent time that it had the GPU."""
    is_long: bool = False
    orders: Orders | None = None
    forbidden: frozenset[str] = frozenset()
    """The GPUs that its terms leave out."""

    code: str | None = None
    """Of its latest cell."""
    expected: Expectation | None = None
    tally: Tally = field(default_factory=Tally)
    waited: float = 0
    """In all, in the queue or for memory."""
    launches: int = 0
    stints: dict[Hashable, Stint] = field(default_factory=dict)
    stint: Stint | None = None
    is_split: bool = False
    """A stint of this cell has already ended."""
    partner: "Kernel | None" = None
    role: Role | None = None
    held_by: "Kernel | None" = None
    decision: Decision | None = None

    @property
    def work(self) -> Hashable:
        return self.user, self.code or self.id

    @property
    def explanation(self) -> str | None:
        if self.cell and self.cell.has_lapsed:
            return "Its cell is no longer exclusive: the site's longest_exclusive has passed."
        if self.orders and self.orders.is_barred:
            return (
                f"It may not start on a GPU: this site allows its user {self.terms.kernels} there (kernels)."
            )
        if self.decision is None:
            return None
        return f"It {self.decision.verb} {self.decision.other.label_for(self)}: {self.decision.why}."

    @property
    def is_dormant(self) -> bool:
        """It was attached in case it should use a GPU, and has not."""
        return self.info.standby and not self.used and not self.memory and self.cell is None

    @property
    def is_a_rival(self) -> bool:
        return not self.info.observed and not self.is_dormant

    @property
    def held_memory(self) -> int:
        return sum(self.holdings.resident.values()) + sum(self.holdings.parked.values())

    @property
    def id(self) -> str:
        return self.info.id

    def tolerance(self, default: float) -> float:
        return self.info.tolerance or default

    def label_for(self, reader: "Kernel") -> str:
        if reader is self:
            return "this kernel"
        if reader.user != self.user:
            return f"a kernel of {self.user}"
        return (self.info.notebook or "").rpartition("/")[2] or f"kernel {self.id}"

    def take_memory(self, memory: Mapping[str, int]) -> None:
        self.memory = dict(memory)
        if (cell := self.cell) and cell.memory_at_start is not None:
            for gpu, size in memory.items():
                cell.taken[gpu] = max(cell.taken.get(gpu, 0), size - cell.memory_at_start.get(gpu, 0))

    def note_gpu_use(self, now: float) -> None:
        if now - self.used_gpu_at >= PAUSED_SECONDS:
            self.busy_since = now
        self.used_gpu_at = now

    @property
    def priority(self) -> Priority:
        """A queued cell's priority is its kernel's while it waits and runs."""
        asked, most = (
            (self.cell and self.cell.request.priority) or self.info.priority,
            self.terms.highest_priority,
        )
        return asked if LEVELS[asked] >= LEVELS[most] else most

    @property
    def level(self) -> int:
        """Work on a GPU that is not its user's ranks below every class."""
        return len(PRIORITIES) if self.forbidden & self.claim else LEVELS[self.priority]

    @property
    def state(self) -> KernelState:
        if (self.cell and self.cell.is_queued) or (self.need and self.need.reason):
            return "queued"
        if self.holdings.is_parked:
            return "parked"
        if self.claim and not self.granted:
            return "yielding"
        return "running" if self.claim or self.executing else "idle"

    def update_reach(self) -> None:
        self.reach = self.used.union(self.claim, self.info.gpus)

    @property
    def holds_slot(self) -> bool:
        return self.cell is not None and self.cell.phase in ("clearing", "running")

    @property
    def is_alone_on_gpu(self) -> bool:
        """It runs an exclusive cell of either kind."""
        return (
            self.cell is not None
            and self.cell.request.exclusive
            and self.holds_slot
            and not self.cell.has_lapsed
        )

    @property
    def is_measuring(self) -> bool:
        return self.cell is not None and self.cell.request.measuring and self.is_alone_on_gpu

    @property
    def is_exclusive(self) -> bool:
        return self.is_alone_on_gpu and not self.is_measuring

    @property
    def why_it_stays(self) -> str | None:
        """Why it is never parked unasked."""
        if self.info.observed or not self.info.parks:
            return f"it was attached with {'--observe' if self.info.observed else '--no-park'}"
        return self.holdings.hazard if self.info.gated or self.holdings.resident else "it has no gate"

    @property
    def may_be_parked(self) -> bool:
        return self.leaving_since is None and self.why_it_stays is None
