"""Seeded training is parked from outside in mid-cell, and must end as if nothing had happened."""

from __future__ import annotations

import random
import re
import time
from argparse import Namespace
from pathlib import Path

from benchmarks.common.report import Report
from benchmarks.parking.kernels import Kernel, ParkingRig
from benchmarks.parking.workloads import STEPS_FILE, STOP_FILE
from jupyter_gpushare.client.calls import call
from jupyter_gpushare.model.errors import BrokerError
from jupyter_gpushare.model.protocol.messages import Act, Done
from jupyter_gpushare.model.values.sizes import format_size, parse_size
from jupyter_gpushare.rig.notebook import Cell

PARKS = 20
STEPS_BETWEEN_PARKS = 3
# So that parks fall at all points of a step.
LONGEST_PAUSE_SECONDS = 0.03
STALL_SECONDS = 30
MOST_REFUSALS = 5


def measure(rig: ParkingRig, options: Namespace, report: Report) -> None:
    warm_up = "from benchmarks.parking import workloads\nworkloads.train(work.Trainer(0), 2)"
    parked, undisturbed, ungated = rig.start(gated=2, plain=1, then=warm_up)
    create = f"trainer = work.Trainer({options.seed})"
    initial, weight_bytes = parked.evaluate(f"{create}\ntrainer.digest(), trainer.weight_bytes")

    (rig.folder / STEPS_FILE).touch()
    cell = parked.submit(f"workloads.train_until_stopped(trainer, {str(rig.folder)!r})")
    moved = _disturb(rig, parked, cell, options, report)
    (rig.folder / STOP_FILE).touch()
    steps = int(str(parked.succeeded(cell).result))
    report.check(
        f"each of {len(moved)} parks moved at least the {format_size(weight_bytes)} of weights",
        min(moved) >= weight_bytes,
        f"{format_size(min(moved))} to {format_size(max(moved))}",
    )
    digests = {"initial": initial, "parked": parked.evaluate("trainer.digest()")}
    report.check(f"{steps} steps changed the weights", digests["parked"] != initial, digests["parked"])
    report.figures.update(steps=steps, digests=digests)

    # One after the other, so that neither is disturbed.
    for name, kernel in (("an undisturbed run", undisturbed), ("a run with no gate", ungated)):
        digests[name] = kernel.evaluate(f"{create}\nworkloads.train(trainer, {steps})\ntrainer.digest()")
        report.check(f"the same bits as {name}", digests[name] == digests["parked"], digests[name])


def _disturb(rig: ParkingRig, kernel: Kernel, cell: Cell, options: Namespace, report: Report) -> list[int]:
    """What each park moved. The cell's next GPU call wakes the kernel."""
    draws, kernel_id, refusals = random.Random(options.seed), kernel.row().id, 0
    log = rig.folder / STEPS_FILE
    moved: list[int] = []
    while len(moved) < options.parks:
        _await_steps(kernel, cell, log)
        time.sleep(draws.uniform(0, LONGEST_PAUSE_SECONDS))
        began, step = time.perf_counter(), log.stat().st_size
        try:
            outcome = call(rig.connect(), Act(kernel_id, "park"), Done, STALL_SECONDS).outcome
        except BrokerError as refusal:
            refusals += 1
            report.note(f"  At step {step}: {refusal}", refusals=refusals)
            if refusals > MOST_REFUSALS:
                raise
            continue
        size = re.match(r"Parked ([1-9][\d.]* \w+)", outcome)
        moved.append(int(parse_size(size[1]).amount) if size else 0)
        report.note(f"  At step {step}, in {time.perf_counter() - began:.3f} s: {outcome}", moved=moved)
    _await_steps(kernel, cell, log)
    return moved


def _await_steps(kernel: Kernel, cell: Cell, log: Path) -> None:
    wanted, deadline = log.stat().st_size + STEPS_BETWEEN_PARKS, time.monotonic() + STALL_SECONDS
    while log.stat().st_size < wanted:
        if kernel.poll(cell, 0.002):
            kernel.succeeded(cell)
        if time.monotonic() > deadline:
            raise TimeoutError(f"Training has stalled. Its output: {cell.stream!r} {cell.displays[-1:]}")
