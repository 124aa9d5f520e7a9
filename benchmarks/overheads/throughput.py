"""A workload's time for a step, with and without the gate, while nothing competes with it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from textwrap import indent

from benchmarks.common.rig import check_gate
from benchmarks.interference.worker import CELL_SECONDS
from benchmarks.interference.workloads import Workload
from benchmarks.overheads.figures import ALONE, BESIDE_HIGH, BESIDE_STRICT, DETACHED, NO_GATE, Series, in_turn
from benchmarks.overheads.kernels import DETACH, START_CUDA, OverheadsRig
from jupyter_gpushare.rig.notebook import Notebook

# For the GPU's clocks to rise after a pause, and the gate to hear its orders.
LEAD_IN_SHARE = 0.25


def timed_cell(workload: Workload, steps: int) -> str:
    """Its value is the seconds for a step. It waits for the GPU only at its ends, as training does."""
    return f"""
import time
for _steps in ({max(round(LEAD_IN_SHARE * steps), 1)}, {steps}):
    _began = time.perf_counter()
    for _ in range(_steps):
{indent(workload.work, " " * 8)}
    torch.cuda.synchronize()
(time.perf_counter() - _began) / _steps
"""


def time_steps(
    rig: OverheadsRig, workloads: Sequence[Workload], rounds: int, seconds: float, bounds: Sequence[float]
) -> Iterator[tuple[str, Series]]:
    variants = NO_GATE, DETACHED, ALONE, BESIDE_HIGH, BESIDE_STRICT
    settings: dict[str, dict[str, float]] = {name: {} for name in variants}
    settings |= {f"{BESIDE_STRICT}, {bound:g} ms in flight": {"in_flight_ms": bound} for bound in bounds}
    with ExitStack() as cleanup:
        neighbour = cleanup.enter_context(rig.start("neighbour", True))
        kernels = {
            (workload, gated): cleanup.enter_context(rig.start(workload.name, gated))
            for workload in workloads
            for gated in (False, True)
        }
        # All imports happen now, where they disturb no measurement.
        imports = {kernel: kernel.submit(workload.imports) for (workload, _), kernel in kernels.items()}
        neighbour.run(f"{rig.attach} --priority high\n{START_CUDA}\n{DETACH}")
        for kernel, cell in imports.items():
            kernel.succeeded(cell, CELL_SECONDS)
        for workload in workloads:
            # Two copies of one workload hold memory at a time.
            with kernels[workload, False] as plain, kernels[workload, True] as gated:
                steps = max(round(seconds / _warm_up(rig, workload, plain, gated)), 1)
                code = timed_cell(workload, steps)
                series: Series = {name: [] for name in settings}
                for number in range(rounds):
                    for name in in_turn(list(settings), number):
                        rig.switch_to(settings[name])
                        attached = {} if name in (NO_GATE, DETACHED) else {gated: ""}
                        if name.startswith(BESIDE_HIGH):
                            strictly = " --tolerance 1" if name.startswith(BESIDE_STRICT) else ""
                            attached[neighbour] = f"--priority high{strictly}"
                        series[name].append(_time(rig, plain if name == NO_GATE else gated, code, attached))
            yield workload.name, series


def _warm_up(rig: OverheadsRig, workload: Workload, plain: Notebook, gated: Notebook) -> float:
    """Roughly the seconds for a step."""
    # Attached, so that its memory is of the kind that can be parked.
    cells = {
        plain: plain.submit(workload.warm_up),
        gated: gated.submit(f"{rig.attach}\n{workload.warm_up}"),
    }
    for kernel, cell in cells.items():
        kernel.succeeded(cell, CELL_SECONDS)
        check_gate(kernel, kernel is gated)
    gated.run(DETACH)
    return float(plain.evaluate(timed_cell(workload, 3), CELL_SECONDS))


def _time(rig: OverheadsRig, kernel: Notebook, code: str, attached: dict[Notebook, str]) -> float:
    for each, options in attached.items():
        each.run(f"{rig.attach} {options}")
    seconds = float(kernel.evaluate(code, CELL_SECONDS))
    for each in attached:
        each.run(DETACH)
    return seconds
