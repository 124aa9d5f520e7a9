"""What can be done to a kernel from outside it."""

from dataclasses import replace

import msgspec

from jupyter_gpushare.broker.kernels.dispatcher import Dispatcher
from jupyter_gpushare.broker.kernels.members import Member
from jupyter_gpushare.broker.transport.connection import Connection
from jupyter_gpushare.model.errors import UsageError
from jupyter_gpushare.model.protocol.messages import Act, CellNews, Done, Reranked
from jupyter_gpushare.model.values.priority import Priority
from jupyter_gpushare.scheduling.events import ParkAsked, WaitCancelled
from jupyter_gpushare.scheduling.limits import priority_refusal


def carry_out(request: Act, member: Member, caller: Connection, dispatcher: Dispatcher) -> None:
    dispatcher.mover.read(member)
    match request.action:
        case "priority":
            caller.send(_rerank(member, request.priority, dispatcher))
        case "cancel":
            caller.send(_cancel(member, dispatcher))
        case "wake":
            _wake(member, caller, request.wait, dispatcher)
        case "park" | "deep park":
            _park(member, caller, request.action == "deep park", dispatcher)


def _rerank(member: Member, priority: Priority | None, dispatcher: Dispatcher) -> Done:
    if priority is None:
        raise UsageError("Name the priority: high, normal or low.")
    if refusal := priority_refusal(priority, member.declared.terms):
        raise UsageError(refusal)
    info = msgspec.structs.replace(member.declared.info, priority=priority)
    dispatcher.declare(member, replace(member.declared, info=info))
    if member.session:
        member.session.send(Reranked(priority))
    return Done(f"It now has {priority} priority.")


def _cancel(member: Member, dispatcher: Dispatcher) -> Done:
    kernel = dispatcher.scheduler.kernels[member.id]
    if kernel.cell and kernel.cell.is_queued and member.session:
        member.session.send(CellNews(kernel.cell.request.serial, "cancelled"))
        dispatcher.declare(member, replace(member.declared, cell=None))
    elif dispatcher.mover.call_off_wake(member):
        return Done("Its wake was cancelled.")
    elif kernel.memory.need:
        dispatcher.handle(WaitCancelled(member.id))
    else:
        raise UsageError("It has nothing to cancel.")
    return Done("Its waiting cell was cancelled.")


def _wake(member: Member, caller: Connection, wait: bool, dispatcher: Dispatcher) -> None:
    holdings = dispatcher.scheduler.kernels[member.id].memory.holdings
    if dispatcher.mover.is_parking(member):
        raise UsageError("It is being parked. Wake it once that is done.")
    if not holdings.is_parked and not holdings.parked:
        caller.send(Done("It is not parked."))
        return
    dispatcher.mover.wake(member)
    if wait:
        dispatcher.mover.answer_when_moved(member, caller)
    else:
        caller.send(Done("It wakes as soon as there is room."))


def _park(member: Member, caller: Connection, deep: bool, dispatcher: Dispatcher) -> None:
    info = member.declared.info
    if info.observed or not (info.parks or deep):
        option = "--observe" if info.observed else "--no-park"
        raise UsageError(f"It was attached with {option}. Restart it, and attach without that.")
    if deep and (info.mps_pipe or not member.session):
        raise UsageError(
            f"{'An MPS client' if info.mps_pipe else 'A script'} cannot be parked deeply. Leave out --deep."
        )
    if not deep and not info.gated and not member.gates:
        raise UsageError("It has no gate, so only `%gpushare park --deep` can park it.")
    if not dispatcher.mover.is_parking(member):
        if shortage := dispatcher.scheduler.host_shortage(member.id, deep):
            raise UsageError(f"It was not parked: {shortage}.")
        dispatcher.handle(ParkAsked(member.id, deep))
    dispatcher.mover.answer_when_moved(member, caller)
