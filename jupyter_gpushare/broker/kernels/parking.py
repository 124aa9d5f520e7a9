"""Carries out parks and wakes over all of a kernel's processes, and tells the scheduler how memory stands."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from jupyter_gpushare.broker.kernels.holders import Holder
from jupyter_gpushare.broker.kernels.holdings import read_holdings, sources_of
from jupyter_gpushare.broker.kernels.members import Member
from jupyter_gpushare.broker.transport.connection import Connection
from jupyter_gpushare.model.containers.round_robin import RoundRobin
from jupyter_gpushare.model.protocol.memory import WHY_NOT_MOVED, MoveOutcome
from jupyter_gpushare.model.protocol.messages import Done, Refusal
from jupyter_gpushare.model.values.sizes import format_size
from jupyter_gpushare.scheduling.events import Answer, Event, MemoryChanged, Park, ParkEnded
from jupyter_gpushare.scheduling.memory.idleness import Offers
from jupyter_gpushare.scheduling.scheduler import Scheduler

OFFERS_A_BEAT = 32


@dataclass
class _Move:
    is_wake: bool
    pending: list[Holder]
    outcomes: set[MoveOutcome] = field(default_factory=set)
    callers: list[Connection] = field(default_factory=list)
    """They are answered when it ends."""


class Mover:
    def __init__(
        self,
        scheduler: Scheduler,
        members: Mapping[str, Member],
        handle: Callable[[Event], object],
    ) -> None:
        self._scheduler, self._members, self._handle = scheduler, members, handle
        self._moves: dict[Member, _Move] = {}
        self._offers = Offers()
        self._offer_order = RoundRobin(members, OFFERS_A_BEAT)
        self._sources: dict[Member, object] = {}

    def read(self, member: Member) -> None:
        """After any change to a member, or a ring from one of its gates."""
        if self._members.get(member.id) is not member:
            return
        move = self._moves.get(member)
        # Looked at first, so that the holdings are no older than the end of the move.
        has_ended = move is not None and self._has_ended(member, move)
        if sources_of(member) != self._sources.get(member):
            holdings, known = read_holdings(member), self._scheduler.kernels[member.id].memory.holdings
            if holdings.demand and holdings.demand != known.demand:
                # The others do not ring for each allocation, and whom to park depends on them.
                self.read_growth(but_for=member)
            self._tell_holdings(member)
        if move and has_ended and self._moves.get(member) is move:
            self._end(member, move)

    def read_growth(self, but_for: Member | None = None) -> None:
        for other in self._members.values():
            if (
                other is not but_for
                and other.has_allocated()
                and not self._scheduler.kernels[other.id].memory.need
            ):
                self._tell_holdings(other)

    def offer(self) -> None:
        """To the active kernels, and to some of the rest in turn."""
        self._offers = self._scheduler.offers()
        for name in self._members.keys() & [*self._scheduler.active, *self._offer_order.next_few()]:
            self.offer_to(self._members[name])

    def offer_to(self, member: Member) -> None:
        for gate in member.gates.values():
            gate.pages.offer_reclaimable(self._offers.to(self._scheduler.kernels[member.id]))

    def forget(self, member: Member) -> None:
        self._sources.pop(member, None)
        for caller in self._moves.pop(member, _Move(False, [])).callers:
            caller.send(Refusal("The kernel has ended."))

    def park(self, member: Member, park: Park) -> None:
        if earlier := self._moves.get(member):
            for caller in earlier.callers:
                caller.send(Refusal("It was parked again meanwhile."))
        holders = member.holders(deep=park.deep or member.is_checkpointed)
        for holder in holders:
            holder.park(park)
        self._begin(member, _Move(False, holders))

    def wake(self, member: Member) -> None:
        if member not in self._moves:
            for holder in member.holders():
                holder.wake()
            self._begin(member, _Move(True, member.holders()))

    def is_parking(self, member: Member) -> bool:
        return member in self._moves and not self._moves[member].is_wake

    def answer_when_moved(self, member: Member, caller: Connection) -> None:
        self._moves[member].callers.append(caller)

    def caller_left(self, caller: Connection) -> None:
        for member, move in list(self._moves.items()):
            if move.is_wake and move.callers == [caller]:
                self.call_off_wake(member)

    def call_off_wake(self, member: Member) -> bool:
        move = self._moves.get(member)
        if move is None or not move.is_wake:
            return False
        del self._moves[member]
        for holder in move.pending:
            holder.call_off_wake()
        for caller in move.callers:
            caller.send(Refusal("The wake was cancelled."))
        return True

    def answer(self, member: Member, answer: Answer) -> None:
        for holder in member.holders():
            if holder.number == answer.demand.holder:
                holder.answer(answer.demand.serial, answer.reply)

    def _begin(self, member: Member, move: _Move) -> None:
        self._moves[member], member.checkpointer.declined = move, None
        asyncio.get_running_loop().call_soon(self.read, member)

    def _tell_holdings(self, member: Member) -> None:
        self._sources[member] = sources_of(member)
        holdings = read_holdings(member)
        if holdings != self._scheduler.kernels[member.id].memory.holdings:
            self._handle(MemoryChanged(member.id, holdings))

    def _has_ended(self, member: Member, move: _Move) -> bool:
        living = {member.checkpointer, *member.gates.values()}
        outcomes = {holder: holder.outcome() for holder in move.pending if holder in living}
        move.outcomes.update(filter(None, outcomes.values()))
        move.pending = [holder for holder, outcome in outcomes.items() if outcome is None]
        return not move.pending

    def _end(self, member: Member, move: _Move) -> None:
        del self._moves[member]
        failures = sorted(move.outcomes - {"done", "nothing"})
        outcome: MoveOutcome = failures[0] if failures else "done" if "done" in move.outcomes else "nothing"
        holdings = self._scheduler.kernels[member.id].memory.holdings
        if not move.is_wake:
            self._handle(ParkEnded(member.id, outcome))
        self.offer()
        why = member.checkpointer.declined or WHY_NOT_MOVED.get(outcome)
        if failures:
            reply: Done | Refusal = Refusal(f"It was not {'woken' if move.is_wake else 'parked'}: {why}.")
        elif move.is_wake:
            reply = Done("It is awake.")
        elif outcome == "nothing":
            reply = Done(f"Nothing was parked: {why}.")
        else:
            parked, left = (sum(sizes.values()) for sizes in (holdings.parked, holdings.resident))
            stays = (
                f"Its context and {format_size(left)} that cannot be moved stay"
                if left
                else "Its context stays"
            )
            reply = Done(
                f"Parked {format_size(parked)}." + ("" if member.is_checkpointed else f" {stays} on the GPU.")
            )
        for caller in move.callers:
            caller.send(reply)
