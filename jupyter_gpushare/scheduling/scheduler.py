"""The scheduler's one door: state changes only through `handle`."""

from collections import deque
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from jupyter_gpushare.model.config.policy import Terms
from jupyter_gpushare.model.protocol.messages import KernelInfo
from jupyter_gpushare.model.status.snapshot import QueueEntry
from jupyter_gpushare.model.values.sizes import format_size
from jupyter_gpushare.scheduling import idleness, invariants, limits, reports
from jupyter_gpushare.scheduling.admission import Admission
from jupyter_gpushare.scheduling.arbiter import Arbiter
from jupyter_gpushare.scheduling.cards import Cards
from jupyter_gpushare.scheduling.crowd import Crowd
from jupyter_gpushare.scheduling.declarations import Declarations
from jupyter_gpushare.scheduling.events import (
    ClaimChanged,
    Config,
    DrainChanged,
    Event,
    GpusSampled,
    Instruction,
    KernelDeclared,
    KernelLeft,
    MemoryChanged,
    Park,
    ParkAsked,
    ParkEnded,
    Recovering,
    Tick,
    WaitCancelled,
)
from jupyter_gpushare.scheduling.forecast import expected_starts
from jupyter_gpushare.scheduling.harmony import Pairing
from jupyter_gpushare.scheduling.line import present_line
from jupyter_gpushare.scheduling.placement import place
from jupyter_gpushare.scheduling.ranking import fade
from jupyter_gpushare.scheduling.room import Room, cancel
from jupyter_gpushare.scheduling.state import Kernel
from jupyter_gpushare.scheduling.victims import host_room

CLEARING_TICK_SECONDS = 0.001
CLEARING_LATENESS = 0.05
TURNS_TICK_SECONDS = 0.01
# A claim's end rings. Time alone can only make the holder long, or a turn of the floor due.
OUTRANKED_TICK_SECONDS = 0.05
NEEDY_TICK_SECONDS = 0.1
LOG_LENGTH = 1000


class Scheduler:
    def __init__(self, config: Config, now: float) -> None:
        self._config = config
        self._now = now
        self._crowd = Crowd(config.tolerance)
        self._kernels = self._crowd.kernels
        self._memory: object = None
        self._pairing = Pairing(config.tolerance)
        self._arbiter = Arbiter(config, self._pairing, self._crowd)
        self._cards = Cards()
        self._admission = Admission(config, self._cards, self._crowd)
        self._room = Room(config, self._cards, self._crowd)
        self._declarations = Declarations(config, self._cards, self._crowd, self._pairing)
        self.log: deque[tuple[float, Event, list[Instruction]]] = deque(maxlen=LOG_LENGTH)
        """The latest decisions, each with its cause."""

    @property
    def kernels(self) -> Mapping[str, Kernel]:
        return self._kernels

    @property
    def active(self) -> Mapping[str, Kernel]:
        """The others have had nothing going on since `changes` last went up."""
        return self._crowd.active

    @property
    def changes(self) -> int:
        return self._crowd.changes

    def handle(self, event: Event, now: float) -> list[Instruction]:
        kernels = self._crowd.active.values()
        elapsed, self._now = max(now - self._now, 0), now
        self._arbiter.advance(kernels, elapsed)
        self._admission.advance(kernels, now)
        for kernel in kernels:
            if kernel.need or (kernel.cell and kernel.cell.is_queued):
                kernel.waited += elapsed
                kernel.tally.waited += elapsed
            if kernel.claim or kernel.executing:
                kernel.active_at = now
            if kernel.claim:
                kernel.note_gpu_use(now)
                kernel.claimed_at = now
        moves = self._apply(event)
        admissions = self._admission.decide(kernels, now, claims_are_fresh=isinstance(event, Tick))
        moves += self._room.decide(kernels, now)
        if isinstance(event, GpusSampled):
            for kernel in idleness.due_for_parking(self._kernels.values(), self.draining, self._config, now):
                moves.append(self._room.order(kernel, Park(kernel.id, "park if idle"), now))
        # Orders go first, so that a cell starts with its gate already as it should be.
        instructions = [*self._arbiter.decide(now), *admissions, *moves]
        if instructions:
            self.log.append((now, event, instructions))
        return instructions

    def tick_within(self) -> float | None:
        """How soon time alone could change a decision that someone is waiting for."""
        kernels = self._crowd.active.values()
        delays = [self._pairing.look_within(kernel) for kernel in kernels if kernel.partner]
        # The longer the others' work has taken to run out, the less a millisecond matters.
        delays += [
            max(CLEARING_TICK_SECONDS, (self._now - kernel.cell.phase_since) * CLEARING_LATENESS)
            for kernel in kernels
            if kernel.cell and kernel.cell.phase == "clearing"
        ]
        if any(kernel.claim and not kernel.granted for kernel in kernels):
            delays.append(TURNS_TICK_SECONDS if self._arbiter.is_timing_a_turn else OUTRANKED_TICK_SECONDS)
        if any(kernel.need for kernel in kernels):
            delays.append(NEEDY_TICK_SECONDS)
        return min(delays, default=None)

    @property
    def draining(self) -> frozenset[str]:
        return self._cards.draining

    @property
    def opens_at(self) -> float:
        """Until then, what the kernels of an earlier broker hold is not wholly known."""
        return self._cards.opens_at

    def admit(self, info: KernelInfo, choose_from: Sequence[str], user: str, terms: Terms) -> KernelInfo:
        """The kernel as it may attach, with its GPUs and its cap. A UsageError names any limit in the way."""
        known = self._kernels.get(info.id)
        others = [kernel for kernel in self._kernels.values() if kernel is not known]
        has_already = known.reach if known and not known.is_dormant else ()
        gpus = limits.usable(choose_from or info.gpus, bool(choose_from), has_already, terms, self._cards)
        info = replace(info, gpus=(self.place(info.id, gpus),) if choose_from else tuple(gpus))
        limits.check_attach(info, user, terms, () if has_already and terms.kernels else others)
        return replace(info, memory_cap=limits.cap_for(info, terms, self._cards))

    def offers(self) -> idleness.Offers:
        return idleness.offers(self._kernels.values(), self._config, self._now)

    def host_shortage(self, kernel_id: str, deep: bool) -> str | None:
        """Why the budget does not let that kernel be parked."""
        kernel, room = self._kernels[kernel_id], host_room(self._kernels.values(), self._config)
        size = sum((kernel.memory if deep else kernel.holdings.movable).values())
        if size <= max(room, 0):
            return None
        left = format_size(max(room, 0))
        return f"it needs {format_size(size)} of host RAM, and host_memory_budget leaves {left}"

    def place(self, kernel_id: str, candidates: Sequence[str]) -> str:
        others = [kernel for kernel in self._kernels.values() if kernel.id != kernel_id]
        for kernel in others:
            if kernel.id not in self._crowd.active:
                fade(kernel, self._now)
        return place(candidates, self._cards.gpus, others)

    def queue(self) -> list[QueueEntry]:
        """Cells that wait for memory in mid-run, and then those that have not begun."""
        kernels, now = self._crowd.active.values(), self._now
        waits = [
            (kernel, need.position, need.reason, now - need.since)
            for kernel, need in self._room.line(kernels)
            if need.demand and need.reason and not (kernel.cell and kernel.cell.is_queued)
        ]
        line = present_line(kernels)
        waits += [(kernel, cell.position, cell.reason, cell.waited(now)) for kernel, cell in line]
        starts = self.expected_starts()
        return [
            QueueEntry(
                k.id, place, why, k.priority, round(waited, 3), round(starts[k], 1) if k in starts else None
            )
            for k, place, why, waited in waits
        ]

    def expected_starts(self) -> dict[Kernel, float]:
        kernels = self._crowd.active.values()
        return expected_starts(present_line(kernels), kernels, self._config.slots_per_gpu, self._now)

    def check_invariants(self) -> None:
        """Raises AssertionError if the state breaks a rule. The property tests call it after every event."""
        invariants.check(self._crowd, self._config)

    def _apply(self, event: Event) -> list[Instruction]:
        match event:
            case KernelDeclared():
                self._declarations.take(event, self._now)
            case KernelLeft():
                if event.kernel in self._kernels:
                    gone = self._crowd.remove(event.kernel, self._now)
                    self._arbiter.forget(gone)
                    self._cards.note_change(gone.memory, self._now)
                    gone.claim, gone.granted = frozenset(), False
                    # Its neighbours still name it, and must not keep a chain of others alive through it.
                    gone.decision = gone.partner = gone.held_by = gone.stint = None
                    gone.stints = {}
            case ClaimChanged():
                kernel = self._crowd.rouse(event.kernel, self._now)
                kernel.claim, kernel.drained = event.gpus, event.drained
                kernel.used = event.used
                kernel.update_reach()
                kernel.granted &= bool(event.gpus)
                self._pairing.take_launches(kernel, event.launches, self._now)
                self._pairing.end_cell_if_over(kernel, self._now)
            case Tick():
                for name, launches in event.launches.items():
                    self._pairing.take_launches(self._kernels[name], launches, self._now)
            case DrainChanged():
                self._cards.draining = event.gpus
            case MemoryChanged():
                kernel, holdings = self._crowd.rouse(event.kernel, self._now), event.holdings
                if self._config.serves_several_users:
                    holdings = reports.credible(kernel, holdings, self._cards)
                reports.take(kernel, holdings, self._cards, self._now)
            case ParkAsked():
                park = Park(event.kernel, "park as asked", event.deep)
                return [self._room.order(self._crowd.rouse(event.kernel, self._now), park, self._now)]
            case ParkEnded():
                self._room.park_ended(self._crowd.rouse(event.kernel, self._now), event.outcome, self._now)
            case WaitCancelled():
                return cancel(self._crowd.rouse(event.kernel, self._now), self._now)
            case Recovering():
                self._cards.opens_at = event.until
            case GpusSampled():
                self._take_sample(event)
        return []

    def _take_sample(self, sample: GpusSampled) -> None:
        are_new = any(gpu.uuid not in self._cards.gpus for gpu in sample.gpus)
        self._cards.take(sample.gpus, sample.taken)
        if sample.memory is self._memory and not are_new:
            return
        self._memory = sample.memory
        for name, kernel in self._kernels.items():
            memory = sample.memory.get(name, {})
            if memory != kernel.memory:
                self._crowd.rouse(name, self._now).take_memory(memory)
            if are_new:
                kernel.forbidden = limits.forbidden_gpus(kernel.terms, self._cards)
