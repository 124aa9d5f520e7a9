"""Snapshots as plain text, the same in a notebook and in a terminal."""

import io
from collections.abc import Iterable, Sequence

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jupyter_gpushare.model.status.mps import PipeStatus
from jupyter_gpushare.model.status.snapshot import KernelStatus, Status
from jupyter_gpushare.model.values.sizes import format_duration, format_size
from jupyter_gpushare.model.values.text import printable

_UNWRAPPED_WIDTH = 10_000


def as_json(document: object) -> str:
    return msgspec.json.format(msgspec.json.encode(document), indent=2).decode()


def status_text(status: Status, own_kernel: str | None = None) -> str:
    gpus = [
        (
            gpu.index,
            gpu.name + (" (draining)" if gpu.draining else ""),
            f"{format_size(gpu.memory_used)} of {format_size(gpu.memory_total)}",
            _percent(gpu.utilization),
        )
        for gpu in status.gpus
    ]
    kernels = [
        (
            _marked(kernel.id, own_kernel),
            kernel.pid,
            kernel.user,
            kernel.notebook or "",
            ",".join(map(str, kernel.gpus)) or "none",
            kernel.priority,
            kernel.state + (" (observed)" if kernel.observed else "" if kernel.gated else " (no gate)"),
            _mps(kernel),
            _memory(kernel),
            _percent(kernel.utilization),
        )
        for kernel in status.kernels
    ]
    outsiders = [
        (
            process.pid,
            process.user or "n/a",
            process.name or "n/a",
            gpu.index,
            format_size(process.memory_used),
        )
        for gpu in status.gpus
        for process in gpu.outsiders
    ]
    kernel_headings = (
        *("Kernel", "PID", "User", "Notebook", "GPUs", "Priority", "State", "MPS", "Memory", "Kernel busy"),
    )
    parts = [
        table(("GPU", "Name", "Memory", "Card busy"), gpus) if gpus else "No GPU was found.",
        table(kernel_headings, kernels) if kernels else "No kernel is attached.",
        table(("Outside gpushare", "User", "Program", "GPU", "Memory"), outsiders) if outsiders else "",
        queue_text(status, own_kernel) if status.queue else "",
        "\n".join(
            f"{kernel.id}: {kernel.decision}" for kernel in status.kernels if _is_current(kernel, own_kernel)
        ),
        *status.problems,
    ]
    return "\n\n".join(filter(None, parts))


def queue_text(status: Status, own_kernel: str | None = None) -> str:
    rows = [
        (
            entry.position,
            _marked(entry.kernel, own_kernel),
            entry.priority,
            format_duration(entry.waited_seconds),
            entry.reason
            + (f"; about {format_duration(entry.expected_seconds)} to go" if entry.expected_seconds else ""),
        )
        for entry in status.queue
    ]
    return table(("Place", "Kernel", "Priority", "Waited", "Reason"), rows) if rows else "No cell is waiting."


def pipes_text(pipes: Sequence[PipeStatus]) -> str:
    rows = [
        (
            "" if pipe.number is None else pipe.number,
            pipe.path,
            _numbers(pipe.gpus),
            (pipe.owner or "n/a") + (" (gpushare)" if pipe.started_by_us else ""),
            _numbers(pipe.clients),
            pipe.health + (f": {pipe.detail}" if pipe.detail else ""),
        )
        for pipe in pipes
    ]
    return (
        table(("Number", "Pipe", "GPUs", "Owner", "Clients", "Health"), rows)
        if rows
        else "No MPS pipe was found."
    )


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    grid = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        # As Text, a name like [red]x is not taken for markup.
        grid.add_row(*(Text(printable(str(value))) for value in row))
    output = io.StringIO()
    Console(file=output, width=_UNWRAPPED_WIDTH, color_system=None, force_jupyter=False).print(grid)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def _marked(kernel: str, own_kernel: str | None) -> str:
    return f"{kernel} (this)" if kernel == own_kernel else kernel


def _is_current(kernel: KernelStatus, own_kernel: str | None) -> bool:
    return kernel.decision is not None and (
        kernel.id == own_kernel or kernel.state in ("running", "yielding")
    )


def _memory(kernel: KernelStatus) -> str:
    parked = f" + {format_size(kernel.memory_parked)} parked" if kernel.memory_parked else ""
    cap = f" (cap {format_size(kernel.memory_cap)})" if kernel.memory_cap else ""
    managed = f", {format_size(kernel.memory_managed)} managed" if kernel.memory_managed else ""
    return format_size(kernel.memory_used) + parked + cap + managed


def _mps(kernel: KernelStatus) -> str:
    if kernel.compute_percent:
        return f"{kernel.compute_percent:g}% of SMs"
    return "yes" if kernel.mps_pipe else "no"


def _numbers(numbers: Sequence[int] | None) -> str:
    return "n/a" if numbers is None else ",".join(map(str, numbers)) or "none"


def _percent(value: int | None) -> str:
    return "n/a" if value is None else f"{value}%"
