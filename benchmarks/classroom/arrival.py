"""The class starts, a group at a time; and at the end its data is checked."""

from __future__ import annotations

import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass

from benchmarks.classroom.alone import set_up_cell
from benchmarks.classroom.kernels import ClassroomRig, Kernel, value_of
from benchmarks.common.report import Report
from jupyter_gpushare.model.errors import GpushareError
from jupyter_gpushare.model.status.records import code_hash

WAIT_TARGET = 10
# A cell is recorded once its GPU work is seen to have ended.
RECORD_SECONDS = 2


@dataclass
class Start:
    kernel: int
    pid: int | None = None
    at: float | None = None
    seconds: float | None = None
    waited_for_memory: float | None = None
    error: str | None = None


def start(
    rig: ClassroomRig, opening: Sequence[Future[Kernel]], size: int, is_full_size: bool, report: Report
) -> list[Kernel]:
    """Those that got their data. The next group sets up as soon as the last has ended."""
    starts, started = [Start(number) for number in range(len(opening))], []
    for first in range(0, len(opening), rig.group):
        group, kernels = starts[first : first + rig.group], []
        for each in group:
            try:
                kernels.append(opening[each.kernel].result())
            except (GpushareError, OSError, RuntimeError) as error:
                each.error = f"{type(error).__name__}: {error}"
        started += _set_up(rig, kernels, starts, size)
        for each in (each for each in group if each.error):
            report.note(f"  Kernel {each.kernel} did not start: {each.error}")
        times = " ".join(f"{each.seconds:.1f}" for each in group if each.seconds)
        report.note(
            f"  {len(started)} have started. Seconds to set up: {times}", starts=[*map(asdict, starts)]
        )
    report.figures["started"] = len(started)
    report.check("every kernel starts", len(started) == len(starts), f"{len(started)} of {len(starts)}")
    if started and started[0].is_gated:
        _read_waits(rig, [each for each in starts if not each.error], size, is_full_size, report)
        report.figures["starts"] = [*map(asdict, starts)]
    return started


def check_data(rig: ClassroomRig, kernels: Sequence[Kernel], report: Report) -> None:
    differing, unread = [], []
    for first in range(0, len(kernels), rig.group):
        cells = {kernel: kernel.submit("student.checksum()") for kernel in kernels[first : first + rig.group]}
        for kernel, cell in cells.items():
            if error := kernel.outcome(cell, rig.patience):
                unread.append(kernel.number)
                report.note(f"  Kernel {kernel.number} gave no checksum: {error}")
            elif value_of(cell) != kernel.checksum:
                differing.append(kernel.number)
    report.figures.update(differing=differing, unread=unread)
    found = f"{len(differing)} of {len(kernels)} differ, and {len(unread)} could not be read"
    report.check("no data differs at the end", not differing and not unread, found)


def _set_up(rig: ClassroomRig, kernels: Sequence[Kernel], starts: Sequence[Start], size: int) -> list[Kernel]:
    at, cells = time.time(), {kernel: kernel.submit(set_up_cell(size, kernel.number)) for kernel in kernels}
    # Each is looked at in turn, so that its time does not include another's.
    while (waiting := [k for k, cell in cells.items() if not k.poll(cell, 0) and not k.has_died()]) and (
        time.time() < at + rig.patience
    ):
        waiting[0].poll(cells[waiting[0]], 0.05)
    for kernel, cell in cells.items():
        each = starts[kernel.number]
        each.error = kernel.outcome(cell, rig.patience)
        each.pid, each.at, each.seconds = kernel.pid, at, cell.seconds
        kernel.checksum = None if each.error else value_of(cell)
    rig.end_kernels(kernel for kernel in kernels if not kernel.checksum)
    return [kernel for kernel in kernels if kernel.checksum]


def _read_waits(
    rig: ClassroomRig, starts: list[Start], size: int, is_full_size: bool, report: Report
) -> None:
    deadline = time.monotonic() + RECORD_SECONDS
    while True:
        waits = {record.code: record.waited_seconds for record in rig.history()}
        for each in starts:
            each.waited_for_memory = waits.get(code_hash(set_up_cell(size, each.kernel)))
        known = [each.waited_for_memory for each in starts if each.waited_for_memory is not None]
        if len(known) == len(starts) or time.monotonic() > deadline:
            break
        time.sleep(0.1)
    if not known:
        report.note("The longest wait for memory: n/a, since the broker's history has none of these cells.")
        return
    report.figures["longest_wait"] = longest = max(known)
    found = f"{longest:.2f} s, by the broker's history of {len(known)} of them"
    is_met = longest <= WAIT_TARGET and len(known) == len(starts)
    report.judge(f"none waits over {WAIT_TARGET} s for memory", is_met, found, is_full_size)
