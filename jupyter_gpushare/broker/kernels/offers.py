"""Keeps the scheduler's offers up to date in the gates' pages."""

from collections.abc import Mapping

from jupyter_gpushare.broker.kernels.members import Member
from jupyter_gpushare.model.containers.round_robin import RoundRobin
from jupyter_gpushare.model.protocol.memory import by_gpu
from jupyter_gpushare.scheduling.scheduler import Scheduler

RESTING_AT_A_TIME = 32


class OfferWriter:
    def __init__(self, scheduler: Scheduler, members: Mapping[str, Member]) -> None:
        self._scheduler, self._members = scheduler, members
        self._offers = scheduler.offers()
        self._resting = RoundRobin(members, RESTING_AT_A_TIME)

    def beat(self) -> None:
        self.refresh(*self._resting.next_few())

    def refresh(self, *also: str) -> None:
        """For the active kernels, and those whose host pages are concerned."""
        kept_before, self._offers = self._offers.keep_host_pages, self._scheduler.offers()
        names = {*self._scheduler.active, *(kept_before ^ self._offers.keep_host_pages), *also}
        for name in names & self._members.keys():
            self.write(self._members[name])

    def write(self, member: Member) -> None:
        room = self._offers.room(self._scheduler.kernels[member.id])
        keeps = member.id in self._offers.keep_host_pages
        reports = {gate: gate.memory() for gate in member.gates.values()}
        held = {gate: by_gpu([report.resident, report.parked]) for gate, report in reports.items()}
        in_all = by_gpu(held.values())
        for gate, report in reports.items():
            own_room = {g: size - in_all.get(g, 0) + held[gate].get(g, 0) for g, size in room.items()}
            gate.pages.offer(own_room, self._offers.ask_first, keeps, self._offers.ask_below)
            if report.host_spare and not keeps:
                gate.connection.nudge()
