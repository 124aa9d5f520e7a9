"""The figures that need no GPU work: cells, attaching, and a kernel's start."""

from __future__ import annotations

import time
from contextlib import ExitStack

from benchmarks.common.rig import check_gate
from benchmarks.overheads.figures import COLD, NO_GATE, ORDINARY, PRELOADED, QUEUED, WARM, Series, in_turn
from benchmarks.overheads.kernels import DETACH, START_CUDA, OverheadsRig
from jupyter_gpushare.model.errors import SetupError

CELLS_A_ROUND = 30
WARM_UP_CELLS = 10
IS_GATED = "import jupyter_gpushare\n[row.gated for row in jupyter_gpushare.status().kernels] == [True]"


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


def time_starts(rig: OverheadsRig, rounds: int) -> tuple[Series, Series]:
    """Starts, and attaches. Each attach is its kernel's first, so it includes the magics' imports."""
    starts: Series = {NO_GATE: [], PRELOADED: []}
    attaches: Series = {COLD: [], WARM: []}
    # The first round makes the profiles and fills the caches.
    for number in range(1 + rounds):
        rig.stop_broker()
        with ExitStack() as cleanup:
            kernels = []
            for name in in_turn(list(starts), number):
                began = time.perf_counter()
                kernels.append(cleanup.enter_context(rig.start("starts", name == PRELOADED)))
                starts[name].append(kernels[-1].evaluate("started_at") - began)
                check_gate(kernels[-1], name == PRELOADED)
            for name, kernel in zip(attaches, kernels, strict=True):
                kernel.run("%load_ext jupyter_gpushare")
                attaches[name].append(kernel.run(rig.attach).duration)
                if not kernel.evaluate(IS_GATED):
                    raise SetupError("A kernel attached without the gate.")
                kernel.run(DETACH)
    return _without_first(starts), _without_first(attaches)


def _without_first(series: Series) -> Series:
    return {name: seconds[1:] for name, seconds in series.items()}
