import pytest

from tests.scheduling.world import STEP, World


def busy(world, name, **options):
    world.attach(name, **options)
    world.claim(name, options.get("gpus", "A"))


@pytest.mark.parametrize(("upper", "lower"), [("high", "normal"), ("normal", "low"), ("high", "low")])
def test_class_comes_before_recent_use(upper, lower):
    world = World()
    busy(world, "upper", priority=upper)
    world.run(10, step=1)
    busy(world, "lower", priority=lower)
    assert (world.held("upper"), world.held("lower")) == (False, True)


def test_an_idle_or_merely_executing_kernel_holds_nobody_up():
    world = World()
    busy(world, "low", priority="low")
    world.attach("high", "high")
    world.execute("high")
    assert world.run(1)["low"] == pytest.approx(1)
    world.claim("high")
    assert world.held("low")
    world.release("high")
    assert not world.held("low")


def test_a_kernel_in_a_cell_has_in_advance_the_orders_that_a_claim_would_earn():
    world = World()
    for priority in ("high", "low"):
        world.attach(priority, priority)
        world.execute(priority)
    busy(world, "trainer")
    assert (world.held("high"), world.held("low")) == (False, True)


def test_short_goes_before_long_with_nothing_configured():
    world = World()
    busy(world, "trainer")
    world.attach("explorer")
    world.run(5)
    assert world.held("explorer"), "a resting kernel has to ask"
    world.execute("explorer")
    for _ in range(30):
        assert not world.held("explorer")
        world.claim("explorer")
        assert world.run(0.3, step=0.05) == {"explorer": pytest.approx(1)}
        world.release("explorer")
        world.run(0.9, step=0.3)


def use(world, name, seconds, step=STEP):
    """A cell that needs so much GPU time, however long it has to wait."""
    world.claim(name)
    while seconds > STEP / 2:
        seconds -= world.run(step, step)[name] * step
    world.release(name)


@pytest.mark.parametrize("cell_seconds", [0.03, 0.3])
def test_run_all_over_many_small_cells_neither_gains_nor_loses(cell_seconds):
    world = World()
    busy(world, "trainer")
    world.attach("run-all")
    world.run(5, step=0.5)
    for _ in range(2):
        began = world.now
        for _ in range(round(6 / cell_seconds)):
            use(world, "run-all", cell_seconds, step=0.03)
    assert 6 / (world.now - began) == pytest.approx(0.5, abs=0.05)


def test_a_crowd_of_trainers_stays_behind_a_short_cell():
    world = World()
    for number in range(6):
        busy(world, f"trainer{number}")
    world.attach("explorer")
    world.run(30, step=0.1)
    for _ in range(10):
        world.claim("explorer")
        assert world.run(0.3, step=0.05) == {"explorer": pytest.approx(1)}
        world.release("explorer")
        world.run(0.9, step=0.1)


def test_long_work_takes_fair_turns_by_user():
    world = World()
    for number in range(5):
        busy(world, f"many{number}", user="many")
    busy(world, "single", user="single")
    world.run(40, step=0.2)
    shares = world.run(20, step=0.04)
    assert shares["single"] == pytest.approx(0.5, abs=0.03)
    assert [shares[f"many{number}"] for number in range(5)] == pytest.approx([0.1] * 5, abs=0.02)


def test_spreading_work_over_short_kernels_does_not_shut_out_another_user():
    world = World()
    busy(world, "single", user="single")
    for number in range(4):
        world.attach(f"many{number}", user="many")
    for _ in range(2):
        began = world.now
        for turn in range(60):
            use(world, f"many{turn % 4}", 0.2, step=0.1)
    assert 12 / (world.now - began) < 0.6


def test_a_job_on_two_gpus_gets_its_turns_beside_jobs_on_one():
    world = World()
    for name, gpus in [("on-a", "A"), ("on-b", "B"), ("both", "AB")]:
        busy(world, name, gpus=gpus)
        world.run(5, step=0.1)
    world.run(20, step=0.1)
    assert world.run(20, step=0.04) == pytest.approx(dict.fromkeys(["on-a", "on-b", "both"], 0.5), abs=0.1)


@pytest.mark.parametrize("floor", [0, 0.05, 0.2])
def test_outranked_work_shares_the_floor(floor):
    world = World(floor=floor)
    for priority in ("high", "normal", "low"):
        busy(world, priority, priority=priority)
    shares = world.run(60, step=0.04)
    assert shares["normal"] + shares["low"] == pytest.approx(floor, abs=0.01)
    assert shares["normal"] == pytest.approx(shares["low"], abs=0.01)


def test_a_launch_that_overstays_its_floor_turn_is_paid_for():
    world = World()
    busy(world, "high", priority="high")
    busy(world, "low", priority="low")
    while world.held("low"):
        world.run(0.01)
    world.drains = False
    world.run(0.5)
    world.drains = True
    assert world.run(8, step=0.1)["low"] == 0
    assert world.run(4, step=0.1)["low"] > 0


def test_a_long_pause_of_the_broker_neither_ends_the_floor_nor_swells_it():
    world = World()
    busy(world, "high", priority="high")
    busy(world, "low", priority="low")
    world.run(600, step=600)
    assert not world.held("low")
    assert world.run(1, step=0.1)["high"] > 0.6
    while world.held("low"):
        world.run(0.1, step=0.1)
    world.run(600, step=600)
    assert world.run(25, step=0.25)["low"] > 0


def test_a_kernel_on_two_gpus_is_held_as_one_and_wastes_neither():
    world = World()
    busy(world, "both", gpus="AB")
    busy(world, "low", priority="low", gpus="B")
    assert world.held("low")
    busy(world, "high", priority="high", gpus="A")
    assert (world.held("both"), world.held("low")) == (True, False)


def test_work_is_charged_to_the_card_that_it_uses():
    world = World()
    busy(world, "on-a", priority="low")
    busy(world, "on-b", priority="low", gpus="B")
    world.attach("high", "high", gpus="A")
    world.claim("high", "B")
    assert (world.held("on-a"), world.held("on-b")) == (False, True)


def test_work_in_flight_is_bounded_only_for_those_who_share():
    world = World()
    world.attach("normal")
    world.attach("elsewhere", "high", gpus="B")
    assert world.orders["normal"].in_flight is None
    world.attach("high", "high")
    world.execute("high")
    assert (world.orders["normal"].in_flight, world.orders["high"].in_flight) == (0.001, 0.01)
    world.leave("high")
    assert world.orders["normal"].in_flight is None


@pytest.mark.parametrize("trained_for", [0.1, 10])
def test_a_short_cell_does_not_wait_for_a_turn_that_one_trainer_gives_another(trained_for):
    world = World()
    world.attach("notebook")
    busy(world, "trainer")
    busy(world, "job", priority="low")
    world.run(trained_for, step=0.05)
    while not world.held("job"):
        world.run(0.005, step=0.005)
    while world.held("job"):
        world.run(0.005, step=0.005)
    world.run(0.01, step=0.005)
    world.execute("notebook")
    world.claim("notebook")
    assert not world.held("notebook")


@pytest.mark.parametrize("second_starts_after", [0, 0.5, 2, 10])
def test_jobs_that_have_just_started_earn_no_turn_in_the_middle_of_a_short_cell(second_starts_after):
    for twentieths in range(1, 70, 2):
        world = World()
        world.attach("notebook")
        busy(world, "first", priority="low")
        world.run(second_starts_after, step=0.05)
        busy(world, "second", priority="low")
        world.run(twentieths / 20)
        world.claim("notebook")
        assert world.run(0.3)["notebook"] == pytest.approx(1), twentieths


def test_a_turn_that_has_fallen_due_since_the_last_tick_waits_for_a_cell_that_comes_first():
    world = World()
    world.attach("notebook")
    busy(world, "trainer")
    world.run(10, step=0.05)
    busy(world, "job", priority="low")
    world.run(0.75, step=0.05)
    world.now += 0.1
    world.claim("notebook")
    assert not world.held("notebook")


def test_short_cells_that_keep_coming_leave_a_trainer_its_floor():
    world, names = World(), [f"notebook {number}" for number in range(30)]
    busy(world, "job", priority="low")
    for name in names:
        world.attach(name)
    shares = []
    for step in range(1500):
        world.claim(names[step % 30])
        world.release(names[(step - 1) % 30])
        shares.append(world.run(0.02, step=0.01)["job"])
    assert sum(shares) / len(shares) > 0.03


def training_beside_a_high_kernel(**options):
    world = World(tolerance=1.2)
    busy(world, "trainer")
    busy(world, "high", priority="high", **options)
    world.release("high")
    return world


def test_the_bound_stays_tight_however_long_the_neighbour_rests():
    world = training_beside_a_high_kernel()
    world.run(600, step=10)
    assert world.orders["trainer"].in_flight == 0.001


def test_a_guest_that_never_drains_does_not_end_the_floor():
    world = World()
    world.drains = False
    for priority in ("high", "normal", "low"):
        busy(world, priority, priority=priority)
    shares = world.run(60, step=0.1)
    assert min(shares["normal"], shares["low"]) > 0


def test_a_child_that_has_ended_no_longer_ties_its_kernel_to_another_gpu():
    world = World()
    world.attach("parent")
    world.claim("parent", "B")
    world.claim("parent", "A")
    world.attach("alone", gpus="B")
    world.enqueue("alone", exclusive=True)
    assert world.run(1) == {"parent": pytest.approx(1)}


def test_exclusive_cells_keep_each_others_children_out_without_deadlock():
    world = World()
    for name, gpu in [("on-a", "A"), ("on-b", "B")]:
        world.attach(name, gpus=gpu)
        world.enqueue(name, exclusive=True)
    world.claim("on-b", "A")
    assert (world.held("on-a"), world.held("on-b")) == (False, True)
    world.claim("on-a", "B")
    assert world.held("on-a") != world.held("on-b")


def test_the_clock_is_watched_closely_only_during_a_turn():
    world = World()
    busy(world, "high", priority="high")
    busy(world, "low", priority="low")
    outranked = world.scheduler.tick_within()
    while world.held("low"):
        world.run(0.05, step=0.05)
    assert world.scheduler.tick_within() == STEP < outranked
    world.leave("high")
    busy(world, "equal", priority="low")
    world.run(0.1)
    assert world.scheduler.tick_within() == STEP
