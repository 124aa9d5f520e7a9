"""Seeded mixes of whole programs: every one that fits finishes, and nobody fails to make room for another."""

import contextlib
import itertools
import math

import pytest

from jupyter_gpushare.scheduling import events
from tests.scheduling.memory.programs import (
    CONTEXT,
    TOTAL,
    TURN_SECONDS,
    Interrupted,
    Machine,
    OutOfMemory,
    Process,
    sleep,
)

FIXED_EACH = 100
PATIENCE_SECONDS = 1500


def notebook(peak, children=0):
    """Random cells that never hold more than `peak`, its children's memory included."""

    def cell(process, budget):
        pick, machine = process.machine.random.choice, process.machine
        if pick([True, False]):
            process.empty_cache()
        room = budget - process.total(is_fixed=False) if machine.declared[process.kernel][0].parks else 0
        if room > 0:
            block = yield from process.allocate(pick([room, math.ceil(room / 2)]))
        yield from process.work(pick([0.1, 0.1, 1, 1.5 * TURN_SECONDS]))
        yield from sleep(pick([0, 0, 2, 11]))  # As when it loads data.
        yield from process.work(0.1)
        if room > 0:
            pick([process.cache.append, process.free])(block)

    def child(machine, kernel, size):
        process = Process(machine, kernel)
        yield from process.start_cuda()
        yield from process.allocate(size)
        yield from process.work(1)
        process.exit()

    def program(process):
        machine, name, pick = process.machine, process.kernel, process.machine.random.choice
        yield from sleep(pick([0, 0, 3, 15]))
        machine.execute(name)
        yield from process.start_cuda()
        for size in pick([[peak // 2], [peak // 8] * 4, []]):
            yield from process.allocate(size)
        for _ in range(4):
            machine.idle(name)
            yield from sleep(pick([0, 0.5, 3]))
            if pick(range(5)):
                machine.execute(name)
            else:
                machine.enqueue(name, exclusive=True)
                while machine.scheduler.kernels[name].cell.phase != "running":
                    yield
            process.interrupt_at = pick([None, None, None, machine.now + 1])
            with contextlib.suppress(Interrupted):
                yield from cell(process, peak)
            process.interrupt_at = None
        process.empty_cache()
        if children and peak > process.total():
            yield from child(machine, name, peak - process.total())
        yield from process.allocate(FIXED_EACH, is_fixed=True)
        machine.idle(name)
        if pick([True, False]):
            process.exit()
            machine.leave(name)
        return "finished"

    return program


def team(peak):
    """Cells that are hinted at or ask for memory, and whose children work beside them."""

    def child(process, size):
        yield from process.start_cuda()
        yield from process.allocate(size)
        yield from process.work(process.machine.random.choice([0.1, 2, 1.5 * TURN_SECONDS]))
        process.exit()

    def program(process):
        machine, name, pick = process.machine, process.kernel, process.machine.random.choice
        machine.execute(name)
        yield from process.start_cuda()
        yield from process.allocate(peak // 4)
        for _ in range(3):
            machine.idle(name)
            for _ in range(pick([0, 1, 3])):
                yield from sleep(1.5)
                machine.tell(events.WakeHinted(name))
                yield from sleep(pick([0, 0.5]))
            machine.enqueue(
                name, pick([None, f"{peak // 4}M", f"{peak // 2}M"]), exclusive=not pick(range(6))
            )
            while machine.scheduler.kernels[name].cell.phase != "running":
                yield
            children = [child(Process(machine, name), peak // 4) for _ in range(pick([0, 1, 2]))]
            yield from itertools.zip_longest(cell(process), *children)
        machine.idle(name)
        return "finished"

    def cell(process):
        block = yield from process.allocate(peak // 4)
        yield from process.work(process.machine.random.choice([0.1, 2]))
        process.free(block)

    return program


def trainer(size, seconds=math.inf, pause=0, work=3, after=0):
    def program(process):
        yield from sleep(after)
        process.machine.execute(process.kernel)
        yield from process.start_cuda()
        yield from process.allocate(size)
        while process.worked < seconds:
            yield from process.work(work)
            yield from sleep(pause)
        process.machine.idle(process.kernel)
        return "finished"

    return program


def all_finished(names):
    return dict.fromkeys(names, "finished")


@pytest.mark.parametrize("seed", range(40))
def test_every_program_that_fits_finishes(seed):
    machine = Machine(seed)
    pick = machine.random.choice
    names, stays = [f"kernel {number}" for number in range(pick([2, 3, 4, 7]))], pick([0, 0, 2000])
    # What is left beside all that can never be moved, with a context for each kernel's child.
    room = TOTAL - len(names) * (2 * CONTEXT + FIXED_EACH) - (stays + CONTEXT + FIXED_EACH if stays else 0)
    for name in names:
        program = notebook(room // pick([1, 1, 2, 3]), children=pick([0, 1]))
        machine.start(name, program, pick(["high", "normal", "normal", "normal", "low"]))
    if stays:
        names.append("stays")
        machine.start("stays", trainer(stays, seconds=5, after=pick([0, 10])), parks=False)
    assert machine.run_until(names, PATIENCE_SECONDS) == all_finished(names)


@pytest.mark.parametrize("seed", range(8))
def test_all_finish_with_hints_promises_children_side_by_side_and_parks_that_fail(seed):
    machine = Machine(seed)
    pick = machine.random.choice
    names, machine.failing_parks = [f"kernel {number}" for number in range(pick([2, 3, 4]))], pick([0, 0.3])
    room = TOTAL - len(names) * 3 * CONTEXT
    for name in names:
        machine.start(name, team(room // pick([1, 1, 2])), pick(["high", "normal", "normal", "low"]))
    assert machine.run_until(names, 400) == all_finished(names)


@pytest.mark.parametrize("seed", range(10))
def test_equals_that_never_stop_keep_nobody_out_even_if_they_pause_out_of_step(seed):
    machine = Machine(seed)
    pick = machine.random.choice
    for number in range(3):
        machine.start(
            f"endless {number}", trainer(4000, pause=pick([0, 10.5]), work=pick([12, 25]), after=7 * number)
        )
    machine.start("late", trainer(TOTAL - 4 * CONTEXT, seconds=3 * TURN_SECONDS, after=pick([0, 30])))
    assert machine.run_until(["late"], PATIENCE_SECONDS) == all_finished(["late"])
    before = [process.worked for process in machine.processes[:3]]
    assert machine.run_until(["endless 0", "endless 1", "endless 2"], 40) == {}
    assert all(process.worked > worked for process, worked in zip(machine.processes, before, strict=False))


@pytest.mark.parametrize("seed", range(10))
def test_whoever_was_there_first_finishes_whatever_the_newcomers_cannot_move(seed):
    machine = Machine(seed)
    pick = machine.random.choice
    size = TOTAL - CONTEXT - pick([0, 400, 700, 3000])
    machine.start("first", trainer(size, seconds=6, pause=15), pick(["low", "normal"]))
    for number in range(3):
        newcomer = trainer(pick([100, 1000, 4000]), seconds=1, after=pick([5, 14, 17]))
        machine.start(f"newcomer {number}", newcomer, pick(["high", "normal"]), parks=pick([True, False]))
    results = machine.run_until(list(machine.running), PATIENCE_SECONDS)
    assert results["first"] == "finished"
    assert len(results) == 4


@pytest.mark.parametrize("seed", range(8))
def test_a_search_for_the_largest_size_ends_and_finds_all_that_can_be_had(seed):
    def search(process):
        yield from sleep(5)
        process.machine.execute(process.kernel)
        yield from process.start_cuda()
        fits, too_large = 0, 2 * TOTAL
        while too_large - fits > 1:
            size = (fits + too_large) // 2
            try:
                block = yield from process.allocate(size)
            except OutOfMemory:
                too_large = size
            else:
                yield from process.work(0.5)
                process.free(block)
                fits = size
        return fits

    machine = Machine(seed)
    machine.start("endless", trainer(6000), machine.random.choice(["normal", "low"]))
    machine.start("stays", trainer(3000), parks=False)
    machine.start("search", search)
    [found] = machine.run_until(["search"], PATIENCE_SECONDS).values()
    assert TOTAL - 3000 - 3 * CONTEXT <= found < TOTAL - 3000 - 2 * CONTEXT
    assert "endless" in machine.running
