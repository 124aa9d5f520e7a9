"""Sums up what a kernel's processes report of their memory."""

from jupyter_gpushare.broker.kernels.members import Member
from jupyter_gpushare.gate.pages import MemoryReport
from jupyter_gpushare.model.protocol.memory import HAZARDS, REMAPPING_HAZARDS, by_gpu
from jupyter_gpushare.scheduling.events import Demand, Holdings


def sources_of(member: Member) -> object:
    """Cheap to get, and unequal to an earlier one whenever the holdings may have changed."""
    return [holder.memory() for holder in member.holders()], member.session, member.declared.info


def read_holdings(member: Member) -> Holdings:
    reports = {holder: holder.memory() for holder in member.holders()}
    # A checkpoint has taken whatever the owner's gate still counts as resident.
    on_gpu = [reports[holder] for holder in member.holders(deep=member.is_checkpointed)]
    hazards = {hazard for report in reports.values() for hazard in report.hazards}
    is_unattended = member.session is None or not all(map(member.is_owners, member.gates.values()))
    demands = [
        Demand(
            holder.number,
            report.demand_episode,
            report.demand,
            report.demand_kind,
            report.needed,
            report.free,
            report.demand_is_fixed,
            report.demand_will_retry,
        )
        for holder, report in reports.items()
        if report.demand and report.needed
    ]
    return Holdings(
        resident=by_gpu(report.resident for report in on_gpu),
        movable=by_gpu(report.movable for report in on_gpu),
        parked=by_gpu(report.parked for report in reports.values()),
        is_parked=any(map(_is_away, reports.values()))
        and not any(r.movable for r in on_gpu if not _is_away(r)),
        hazard=next((HAZARDS[name] for name in REMAPPING_HAZARDS if name in hazards), None),
        is_unattended=is_unattended,
        may_be_checkpointed=bool(member.gates)
        and not (hazards or is_unattended or member.declared.info.mps_pipe or member.is_checkpointed),
        # One process's wake may need another to finish first.
        demand=min(demands, key=lambda demand: demand.kind == "wake", default=None),
        largest={
            gpu: max(r.largest.get(gpu, 0) for r in on_gpu) for report in on_gpu for gpu in report.largest
        },
        stack=by_gpu(report.stack for report in on_gpu),
        shrunk=by_gpu(report.shrunk for report in reports.values()),
        managed=by_gpu(report.managed for report in on_gpu),
        host_spare=sum(report.host_spare for report in reports.values()),
    )


def _is_away(report: MemoryReport) -> bool:
    return report.park_state in ("away", "returning")
