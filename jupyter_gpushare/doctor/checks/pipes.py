"""Findings on MPS pipes. Nothing is started or killed: the user is told what to restart."""

import os
from collections.abc import Sequence

from jupyter_gpushare.binding.mps.survey import survey
from jupyter_gpushare.doctor.checks.holders import kernel_name
from jupyter_gpushare.doctor.report import Finding
from jupyter_gpushare.doctor.tasks import Children, Task
from jupyter_gpushare.model.status.mps import PipeStatus
from jupyter_gpushare.model.status.snapshot import KernelStatus
from jupyter_gpushare.nvidia.child import NoAnswer
from jupyter_gpushare.nvidia.mps.control import PIPE, find_program
from jupyter_gpushare.nvidia.mps.pipes import NO_PIPE

SURVEY_SECONDS = 2.5
LIMIT_SECONDS = 3.8


def start_survey(children: Children) -> Task[list[PipeStatus]]:
    """In a child, since it uses NVML, which can hang."""
    return children.ask(survey, SURVEY_SECONDS, seconds=LIMIT_SECONDS)


def named_pipe() -> str | None:
    named = os.environ.get(PIPE)
    return named if named and named != str(NO_PIPE) else None


def check_pipes(pipes: list[PipeStatus] | NoAnswer, kernels: Sequence[KernelStatus]) -> list[Finding]:
    if isinstance(pipes, NoAnswer):
        return [Finding("MPS", "unknown", f"Its pipes were looked for, and {pipes.reason}.")]
    count = f"Pipes found: {len(pipes)}."
    if program := find_program():
        overview = Finding("MPS", "ok", f"Its control program is {program}. {count}")
    else:
        evidence = f"Its control program is not installed, so --mps can only join a running daemon. {count}"
        overview = Finding(
            "MPS", "note", evidence, "To start daemons, put nvidia-cuda-mps-control on the PATH."
        )
    return [overview, *(check_pipe(pipe, kernels) for pipe in pipes)]


def is_in_use(pipe: PipeStatus) -> bool:
    """Whether CUDA, started in this environment, would go there."""
    named = os.environ.get(PIPE)
    return os.path.realpath(named) == os.path.realpath(pipe.path) if named else pipe.is_default


def check_pipe(pipe: PipeStatus, kernels: Sequence[KernelStatus]) -> Finding:
    subject = "MPS pipe" if pipe.number is None else f"MPS pipe {pipe.number}"
    detail = f": {pipe.detail.rstrip('.')}" if pipe.detail else ""
    facts = f"{pipe.path} is {pipe.health}{detail}."
    if pipe.health in ("stale", "missing", "unreadable"):
        return _check_dead(subject, facts, pipe)
    facts += f" GPUs: {_listed(pipe.gpus)}. Owner: {pipe.owner or 'n/a'}. Clients: {_listed(pipe.clients)}."
    if pipe.health == "busy":
        evidence = f"{facts} A client of yours would wait in silence until the other user's have all left."
        cure = "Use a daemon of your own: %gpushare attach --mps"
        return Finding(subject, "failed" if is_in_use(pipe) else "warning", evidence, cure)
    if pipe.health != "healthy":
        return Finding(subject, "failed", facts, _recovery(pipe, kernels))
    if pipe.is_default:
        return Finding(subject, "note", f"{facts} It captures every CUDA process that names no other pipe.")
    return Finding(subject, "ok", facts)


def _check_dead(subject: str, facts: str, pipe: PipeStatus) -> Finding:
    if is_in_use(pipe) and named_pipe():
        evidence = f"{facts} {PIPE} names it, so CUDA runs without MPS and does not say so."
        cure = f"Unset {PIPE}, and let `%gpushare attach --mps` find or start a daemon."
        return Finding(subject, "failed", evidence, cure)
    if pipe.health == "unreadable":
        return Finding(subject, "note", facts, "If you are meant to use it, ask its owner for access.")
    return Finding(subject, "note", facts, "Nothing uses it. `jupyter gpushare mps start` starts a daemon.")


def _recovery(pipe: PipeStatus, kernels: Sequence[KernelStatus]) -> str:
    clients = set(pipe.clients or ())
    affected = [row for row in kernels if clients & set(row.pids) or _has_pipe(row, pipe)]
    others = sorted(clients - {pid for row in affected for pid in row.pids})
    # A control program that cannot be understood says nothing about the clients.
    steps = [] if pipe.health == "faulted" else ["Leave it be if GPU work there still runs. Otherwise:"]
    if affected:
        steps.append(f"Restart {'; '.join(map(kernel_name, affected))}.")
    if others:
        steps.append(f"Have these other processes ended: {_listed(others)}.")
    if pipe.clients is None:
        steps.append("It does not list its clients, so any other program that uses it must be ended too.")
    if pipe.health == "faulted":
        steps.append("The server takes new clients once all of its old ones have left.")
    else:
        steps.append("If it still does not answer, its owner must restart the daemon.")
    return " ".join([*steps, "Nothing has been killed."])


def _has_pipe(row: KernelStatus, pipe: PipeStatus) -> bool:
    return row.mps_pipe is not None and os.path.realpath(row.mps_pipe) == os.path.realpath(pipe.path)


def _listed(numbers: Sequence[int] | None) -> str:
    return "n/a" if numbers is None else ", ".join(map(str, numbers)) or "none"
