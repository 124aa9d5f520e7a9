"""When each queued cell should start, if the cells before it take as long as they did last time."""

import heapq
from collections.abc import Collection, Sequence

from jupyter_gpushare.scheduling.kernel import Kernel
from jupyter_gpushare.scheduling.queue.state import Cell

UNKNOWN = float("inf")


def expected_starts(
    line: Sequence[tuple[Kernel, Cell]], kernels: Collection[Kernel], slots: int, now: float
) -> dict[Kernel, float]:
    """Seconds from now. It is unknown behind a new or an overdue cell, and for one that lacks memory."""
    free_in: dict[str, list[float]] = {}
    for gpu in {gpu for kernel, _ in line for gpu in kernel.info.gpus}:
        running = [k for k in kernels if k.cell and k.cell.phase == "running" and gpu in k.info.gpus]
        ends = [_time_left(kernel, now) for kernel in running]
        is_taken_whole = any(kernel.is_exclusive for kernel in running)
        free_in[gpu] = sorted(
            [max(ends)] * slots if is_taken_whole else [*ends, *[0.0] * (slots - len(ends))]
        )
    starts = {}
    for kernel, cell in line:
        if cell.lacks_memory:
            continue
        own = [free_in[gpu] for gpu in kernel.info.gpus]
        start = max((max(times) if cell.request.exclusive else times[0] for times in own), default=0)
        end = start + (kernel.expected.seconds if kernel.expected else UNKNOWN)
        for times in own:
            if cell.request.exclusive:
                times[:] = [end] * slots
            else:
                heapq.heapreplace(times, end)
        if 0 < start < UNKNOWN:
            starts[kernel] = start
    return starts


def _time_left(kernel: Kernel, now: float) -> float:
    left = kernel.expected.seconds - (now - kernel.cell.phase_since) if kernel.expected and kernel.cell else 0
    return left if left > 0 else UNKNOWN
