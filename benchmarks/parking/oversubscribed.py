"""More kernels than fit take turns at random, after the same number have tried without gpushare."""

from __future__ import annotations

import ast
import random
import re
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import psutil

from benchmarks.common.figures import percentile
from benchmarks.common.machine import Machine
from benchmarks.common.report import Report
from benchmarks.common.sizes import GIB, GRANULE, MIB
from benchmarks.parking.kernels import Kernel, ParkingRig
from jupyter_gpushare.gate.pages import host_room
from jupyter_gpushare.model.errors import SetupError
from jupyter_gpushare.model.values.sizes import format_size
from jupyter_gpushare.rig.notebook import Cell

KERNELS, SIZE, CELLS, P95_TARGET = 12, 10 * GIB, 100, 2
# Of the 12, so many fit on an 80 GiB card beside their contexts.
RESIDENT = 7
# A swap needs room for one more copy, and the last one woken may not have given its own back yet.
SPARE_COPIES = 2
HOST_RAM_LEFT = 2 * GIB
CELLS_A_LINE = 10


@dataclass(frozen=True)
class Plan:
    size: int
    resident: int
    room: int
    """The GPU memory left for data. On a card with more, another process holds the rest."""
    host_budget: int


@dataclass(frozen=True)
class Turn:
    kernel: int
    was_parked: bool
    seconds: float
    outcome: str


def plan(kernels: int, size: int, gpu_room: int, host_ram: int) -> Plan:
    """Shrinks the data until the host can hold what must be parked."""
    while size >= GRANULE:
        fitting = gpu_room // size
        resident = min(fitting, kernels * RESIDENT // KERNELS)
        budget = (kernels - resident + SPARE_COPIES) * size
        if resident and budget <= host_ram:
            return Plan(
                size, resident, gpu_room if fitting == resident else resident * size + size // 2, budget
            )
        size = size * 7 // 8 // GRANULE * GRANULE
    raise SetupError(f"Too little GPU memory or host RAM is free for {kernels} kernels.")


def measure(rig: ParkingRig, options: Namespace, report: Report) -> None:
    # These come first, because the plan needs to know what their contexts and interpreters take.
    plain = rig.start(plain=options.kernels)
    chosen = _prepare(rig, options.kernels, report)
    survivors = sum(_fill(kernel, chosen.size, options.seed) is not None for kernel in plain)
    report.note(f"Without gpushare, {survivors} of {len(plain)} get their data.", survivors=survivors)
    rig.end_kernels(plain)

    kernels = rig.start(gated=options.kernels)
    filled = [_fill(kernel, chosen.size, options.seed + number) for number, kernel in enumerate(kernels)]
    sums = [pair for pair in filled if pair]
    report.check(
        "with gpushare, all get their data", len(sums) == len(kernels), f"{len(sums)} of {len(kernels)}"
    )
    if len(sums) == len(kernels):
        turns = _take_turns(kernels, sums, options, report)
        _conclude(turns, (len(kernels), chosen.size, len(turns)) == (KERNELS, SIZE, CELLS), report)


def _prepare(rig: ParkingRig, kernels: int, report: Report) -> Plan:
    free, total = rig.machine.gpu_memory()
    chosen = plan(kernels, _size_for(rig.machine, total), free, host_room() - HOST_RAM_LEFT)
    report.note(
        f"{kernels} kernels with {format_size(chosen.size)} of non-zero data each. Beside their contexts, "
        f"{format_size(free)} of {format_size(total)} is free.",
        plan=asdict(chosen),
    )
    if chosen.room < free:
        rig.fill(rig.machine.gpu_uuid, chosen.room)
        report.note(
            f"Another process takes all but {format_size(chosen.room)}, so that {chosen.resident} fit."
        )
    rig.configure({"host_memory_budget": f"{chosen.host_budget // MIB}M"})
    report.note(
        f"host_memory_budget is set to {format_size(chosen.host_budget)}, "
        f"for {kernels - chosen.resident} parked kernels and {SPARE_COPIES} on the move. "
        f"The default here would be {format_size(psutil.virtual_memory().total // 2)}."
    )
    return chosen


def _size_for(machine: Machine, card: int) -> int:
    """An eighth of the card, rounded up: an "80 GB" card has a little under 80 GiB."""
    step = 256 * MIB
    return machine.fitted(SIZE, -(-card // (8 * step)) * step)


def _attempt(kernel: Kernel, code: str) -> tuple[Cell, bool]:
    """The cell, and whether it had enough memory. Any other error ends the part."""
    cell = kernel.wait(kernel.submit(code))
    if cell.traceback and re.search("out.of.memory", cell.traceback[-1], re.IGNORECASE):
        return cell, False
    return kernel.succeeded(cell), True


def _fill(kernel: Kernel, size: int, seed: int) -> tuple[int, int] | None:
    """The checksum and its growth with each turn, or None if memory ran out."""
    cell, had_memory = _attempt(kernel, f"data = work.Data({size}, {seed})\ndata.checksum(), data.growth")
    if not had_memory and kernel.is_gated:
        print(cell.stream, cell.traceback[-1], flush=True)
    return ast.literal_eval(str(cell.result)) if had_memory else None


def _take_turns(
    kernels: Sequence[Kernel], sums: Sequence[tuple[int, int]], options: Namespace, report: Report
) -> list[Turn]:
    draws, expected = random.Random(options.seed), [checksum for checksum, _ in sums]
    turns: list[Turn] = []
    for count in range(1, options.cells + 1):
        number = draws.randrange(len(kernels))
        was_parked = kernels[number].row().memory_parked > 0
        cell, had_memory = _attempt(kernels[number], "data.advance()")
        if had_memory:
            expected[number] += sums[number][1]
            outcome = "right" if cell.result == str(expected[number]) else "wrong"
        else:
            outcome = "out of memory"
        if outcome != "right":
            report.note(f"  Cell {count}, kernel {number}: {outcome}. {cell.stream} {cell.traceback[-1:]}")
        turns.append(Turn(number, was_parked, cell.duration, outcome))
        if count % CELLS_A_LINE == 0 or count == options.cells:
            line = turns[(count - 1) // CELLS_A_LINE * CELLS_A_LINE :]
            times = " ".join(f"{turn.seconds:5.2f}{'*' if turn.was_parked else ' '}" for turn in line)
            report.note(f"  {count:3} cells: {times}", turns=[asdict(turn) for turn in turns])
    return turns


def _conclude(turns: Sequence[Turn], is_full_size: bool, report: Report) -> None:
    outcomes, seconds = [turn.outcome for turn in turns], [turn.seconds for turn in turns]
    wakes = [turn.seconds for turn in turns if turn.was_parked]
    if not wakes:
        raise SetupError("No cell found its kernel parked, so nothing was shown. Give more --cells.")
    p50, p95 = percentile(seconds, 50), percentile(seconds, 95)
    report.note(
        f"{len(wakes)} of {len(turns)} cells (*) found their kernel parked: "
        f"p50 {percentile(wakes, 50):.3f} s, longest {max(wakes):.3f} s",
        p50=p50,
        p95=p95,
    )
    errors, right = outcomes.count("out of memory"), outcomes.count("right")
    report.check("no out-of-memory error", errors == 0, f"{errors} in {len(turns)} cells")
    report.check("every checksum is right", right == len(turns), f"{right} of {len(turns)}")
    target = f"p95 from request to first GPU result is at most {P95_TARGET} s"
    report.judge(target, p95 <= P95_TARGET, f"p50 {p50:.3f} s, p95 {p95:.3f} s", is_full_size)
