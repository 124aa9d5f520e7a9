"""The reserve, hints and offers: what is done before anyone waits. Sizes are GiB, on a card of 16."""

import pytest

from jupyter_gpushare.scheduling import events
from tests.scheduling.gates import IN_PIECES, Card
from tests.scheduling.world import GIB


def class_of(count, size=2, **config):
    world = Card(**config)
    for number in range(count):
        world.add(str(number), size)
        world.use(str(number))
        world.now += 0.01
    return world


@pytest.mark.parametrize(("count", "size", "parks"), [(8, 2, ["0"]), (7, 2, []), (4, 4, [])])
def test_a_reserve_is_kept_only_on_a_crowded_card(count, size, parks):
    world = class_of(count, size)
    world.pass_time(30)
    assert world.parks == parks


def test_the_reserve_is_filled_again_but_not_from_a_kernel_at_work_or_one_that_is_typed_in():
    world = class_of(8)
    world.pass_time(2)
    world.work("1"), world.hint("2")
    assert world.parks == ["0"]
    assert (world.want("0"), world.parks) == ("go", ["0", "3"])


@pytest.mark.parametrize(("idle", "parked"), [(2, [1, 1, 0]), (70, [2, 0, 0])])
def test_kernels_in_recent_use_each_give_a_part_and_the_long_idle_give_all(idle, parked):
    world = class_of(8)
    for name in world.resident:
        world.extras[name] = IN_PIECES
        world.report(name)
    world.now += idle
    world.pass_time(1)
    assert [world.parked[name] for name in "012"] == parked


@pytest.mark.parametrize(("free", "pauses"), [(1, [("0", True), ("0", False)]), (0.5, [])])
def test_a_short_cell_has_the_bus_to_itself_unless_the_reserve_runs_low(free, pauses):
    world = class_of(8)
    world.resident["6"], world.stubborn["0"] = 2 - free, "never"
    world.report("6"), world.pass_time(2), world.execute("7"), world.settle()
    assert world.pauses == pauses[:1]
    world.pass_time(0.5)
    assert world.pauses == pauses


def test_kernels_wake_one_at_a_time_unless_a_wake_is_long():
    world = Card()
    for name in "abc":
        world.add(name, 0)
        wake = events.Demand(0, 1, 1, "wake", {"A": GIB})
        world.tell(
            events.MemoryChanged(name, events.Holdings(parked={"A": GIB}, is_parked=True, demand=wake))
        )
    for seconds, told in [(0.01, ["go", None, None]), (0.5, ["go", "go", None]), (0.5, ["go"] * 3)]:
        world.now += seconds
        world.settle()
        assert [kernel.memory.need.reply for kernel in world.scheduler.kernels.values()] == told


def test_contexts_are_shrunk_before_anything_is_copied():
    world = class_of(8)
    for name in world.resident:
        world.extras[name], world.stubborn[name] = {"stack": {"A": GIB // 4}}, "never"
        world.report(name)
    world.pass_time(2)
    leaving = [kernel.memory.leaving for kernel in world.scheduler.kernels.values() if kernel.memory.leaving]
    assert [(park.frees, park.host_bytes) for park in leaving] == [({"A": GIB // 4}, 0)] * 8


def test_the_reserve_leaves_host_ram_for_a_swap():
    world = class_of(8, host_budget=3 * GIB)
    world.pass_time(5)
    world.add("asker", 0)
    assert (world.parks[:], world.want("asker", 2)) == ([], "go")


def test_a_park_that_nobody_waits_for_pauses_while_another_kernel_wakes():
    world = class_of(8)
    world.add("small", 0, holdings={"parked": {"A": GIB // 2}})
    world.resident["7"], world.stubborn["0"] = 0.5, "never"
    world.report("7"), world.pass_time(2)
    world.parked["small"], world.extras["small"] = 0.5, {}
    assert (world.want("small"), world.pauses) == ("go", [("0", True), ("0", False)])


def swapped():
    world = Card()
    world.add("parked", 10, idle=2)
    world.add("other", 0)
    world.want("other", 10)
    world.use("other")
    return world


def test_a_hint_wakes_a_kernel_by_parking_an_idle_one():
    world = swapped()
    world.pass_time(2), world.hint("parked")
    assert (world.resident, world.scheduler.kernels["parked"].waited) == ({"parked": 10, "other": 0}, 0)


@pytest.mark.parametrize("priority", ["normal", "low"])
def test_hints_never_park_a_kernel_at_work_and_are_not_shown_as_waits(priority):
    world = Card(memory_turn=1)
    world.add("parked", 10, idle=12)
    world.add("other", 0, priority)
    world.want("other", 10), world.work("other")
    for _ in range(40):
        world.hint("parked"), world.pass_time(0.5)
        assert not world.waiting()
    world.pass_time(4)
    assert (world.parks, world.wanted) == (["parked"], {})


def test_a_cell_takes_over_from_a_hint_that_found_no_room():
    world = swapped()
    world.work("other"), world.pass_time(1), world.hint("parked"), world.execute("parked"), world.settle()
    assert not world.wanted
    world.want("parked"), world.pass_time(1)
    assert "needs 10.0 GiB" in world.waiting()["parked"]
    world.pass_time(30)
    assert world.replies["parked"] == "go"


def test_a_hint_no_longer_protects_a_kernel_whose_cell_has_run():
    world = swapped()
    world.hint("other"), world.execute("other"), world.use("other"), world.idle("other")
    world.pass_time(2), world.hint("parked")
    assert world.parks == ["parked", "other"]


@pytest.mark.parametrize(("is_during_the_park", "parked"), [(False, 10), (True, 0)])
def test_only_a_hint_that_came_during_a_park_undoes_it(is_during_the_park, parked):
    world = Card()
    world.add("typed in", 10, idle=2)
    world.add("neighbour", 0)
    world.hint("typed in")
    world.stubborn["typed in"] = "never"
    world.want("neighbour", 10)
    if is_during_the_park:
        world.hint("typed in")
    world.resident["typed in"], world.parked["typed in"] = 0, 10
    world.report("typed in"), world.tell(events.ParkEnded("typed in", "done")), world.settle()
    assert world.replies == {"neighbour": "go"}
    world.leave("neighbour"), world.pass_time(1)
    assert world.parked["typed in"] == parked


def test_two_notebooks_that_are_typed_in_do_not_swap():
    world = swapped()
    for _ in range(20):
        world.hint("other"), world.hint("parked"), world.pass_time(1)
    assert world.parks == ["parked"]


@pytest.mark.parametrize("cause", [events.ParkAsked("one"), events.DrainChanged(frozenset("A"))])
def test_a_hint_does_not_undo_a_park_that_someone_wanted(cause):
    world = Card()
    world.add("one", 4, idle=2)
    world.tell(cause), world.pass_time(2), world.hint("one")
    assert world.parked == {"one": 4}


def room_of(world, name):
    return world.scheduler.offers().room(world.scheduler.kernels[name])


def test_a_neighbours_cells_parks_and_wakes_do_not_move_a_kernels_room():
    world = Card()
    for name, options in [("reader", {}), ("neighbour", {}), ("fixed", {"parks": False})]:
        world.add(name, 2, **options)
        world.use(name)
    world.pass_time(2)
    for change in [
        lambda: world.work("neighbour"),
        lambda: world.want("neighbour", 8),
        lambda: (world.use("neighbour"), world.idle("neighbour")),
        lambda: world.tell(events.ParkAsked("neighbour")),
        lambda: world.want("neighbour"),
    ]:
        change(), world.pass_time(2)
        assert room_of(world, "reader") == {"A": 14 * GIB}
    assert room_of(world, "fixed") == {"A": 6 * GIB}


def test_the_room_leaves_out_what_the_host_could_not_take_and_a_kernel_alone_asks_the_driver():
    world = class_of(1, 10, host_budget=4 * GIB)
    world.pass_time(2)
    assert room_of(world, "0") == {}
    world.add("reader", 0)
    assert room_of(world, "reader") == {"A": 10 * GIB}


@pytest.mark.parametrize(("budget", "keeps"), [(20, {"other"}), (15, set())])
def test_host_pages_are_kept_only_while_kernels_swap_and_within_the_budget(budget, keeps):
    world = class_of(1, 10, host_budget=budget * GIB)
    world.add("other", 0, holdings={"host_spare": 10 * GIB}, idle=2)
    world.use("other")
    before = world.scheduler.offers()
    world.want("other", 10)
    after = world.scheduler.offers()
    assert (before.keep_host_pages, before.ask_first) == (set(), set())
    assert (after.keep_host_pages, after.ask_first) == (keeps, {"A"})
