"""The figures that need no GPU work: cells, and a kernel's start."""

from __future__ import annotations

import time

from benchmarks.common.rig import check_gate
from benchmarks.overheads.figures import NO_GATE, ORDINARY, PRELOADED, QUEUED, Series, in_turn
from benchmarks.overheads.kernels import DETACH, START_CUDA, OverheadsRig

CELLS_A_ROUND = 30
WARM_UP_CELLS = 10


def time_cells(rig: OverheadsRig, rounds: int) -> Series:
    with rig.start("cells", False) as plain, rig.start("cells", True) as attached:
        attached.run(rig.attach)
        for kernel in (plain, attached):
            # The cell hook has more to do once CUDA has started.
            kernel.run(START_CUDA)
            check_gate(kernel, kernel is attached)
        variants = {
            NO_GATE: (plain, "pass"),
            ORDINARY: (attached, "pass"),
            QUEUED: (attached, "%%gpushare\npass"),
        }
        series: Series = {name: [] for name in variants}
        for number in range(WARM_UP_CELLS + rounds * CELLS_A_ROUND):
            for name in in_turn(list(variants), number):
                # So that the last cell's aftermath is over, in its kernel and in the broker.
                time.sleep(0.002)
                kernel, code = variants[name]
                series[name].append(kernel.run(code).duration)
        attached.run(DETACH)
    return {name: seconds[WARM_UP_CELLS:] for name, seconds in series.items()}


def time_starts(rig: OverheadsRig, rounds: int) -> Series:
    starts: Series = {NO_GATE: [], PRELOADED: []}
    # The first round makes the profiles and fills the caches.
    for number in range(1 + rounds):
        for name in in_turn(list(starts), number):
            began = time.perf_counter()
            with rig.start("starts", name == PRELOADED) as kernel:
                starts[name].append(kernel.evaluate("started_at") - began)
                check_gate(kernel, name == PRELOADED)
    return {name: seconds[1:] for name, seconds in starts.items()}
