"""Sums up what a kernel's processes report of their memory."""

from jupyter_gpushare.broker.kernels.members import Member
from jupyter_gpushare.model.protocol.memory import HAZARDS, REMAPPING_HAZARDS, by_gpu
from jupyter_gpushare.scheduling.events import Demand, Holdings


def sources_of(member: Member) -> object:
    """Cheap to get, and unequal to an earlier one whenever the holdings may have changed."""
    return (
        [gate.pages.memory() for gate in member.gates.values()],
        member.checkpointer,
        member.session,
        member.declared.info,
    )


def read_holdings(member: Member) -> Holdings:
    reports = {connection: gate.pages.memory() for connection, gate in member.gates.items()}
    # The checkpoint has taken whatever the owner's gate still counts as resident.
    on_gpu = [
        r for c, r in reports.items() if not (member.checkpointer and member.is_owners(member.gates[c]))
    ]
    kept = [member.checkpointer[1].held] if member.checkpointer else []
    hazards = {hazard for report in reports.values() for hazard in report.hazards}
    movable = by_gpu(report.movable for report in on_gpu)
    is_away = any(report.park_state in ("away", "returning") for report in reports.values())
    is_unattended = member.session is None or not all(map(member.is_owners, member.gates.values()))

    demands = [
        Demand(
            (connection, report.demand_episode), report.demand, report.demand_kind, report.needed, report.free
        )
        for connection, report in reports.items()
        if report.demand and report.needed
    ]
    if member.checkpointer and member.checkpointer[1].attempt:
        connection, keep = member.checkpointer
        demands.insert(0, Demand((connection, 0), keep.attempt, "wake", keep.held))
    info = member.declared.info
    return Holdings(
        resident=by_gpu(report.resident for report in on_gpu),
        movable=movable,
        parked=by_gpu([*kept, *(report.parked for report in reports.values())]),
        is_parked=(is_away or member.checkpointer is not None) and not movable,
        hazard=next((HAZARDS[name] for name in REMAPPING_HAZARDS if name in hazards), None),
        is_unattended=is_unattended,
        may_be_checkpointed=bool(reports)
        and not (hazards or is_unattended or info.mps_pipe or member.checkpointer),
        # An allocation's wait is bounded, so it cannot stand behind a wake.
        demand=min(demands, key=lambda demand: demand.kind == "wake", default=None),
    )
