"""Several users in one queue."""

from collections import Counter

from tests.scheduling.world import World, card


def queue(world, user, *names, gpus="A", **options):
    for name in names:
        if name not in world.declared:
            world.attach(name, user=user, gpus=gpus)
        world.enqueue(name, **options)
        world.run(0.02)


def notebooks(user, count):
    return [f"{user}{number}" for number in range(count)]


def slots_held(world):
    return Counter(kernel.user for kernel in world.scheduler.kernels.values() if kernel.holds_slot)


def test_ten_notebooks_get_no_more_turns_than_one():
    world = World(slots=1)
    queue(world, "a", *notebooks("a", 10))
    queue(world, "b", "b0")
    for _ in range(11):
        ended = world.admitted[-1]
        world.idle(ended)
        queue(world, ended[0], ended)
    assert "".join(name[0] for name in world.admitted) == "ab" * 6
    assert world.admitted[::2] == notebooks("a", 6)


def test_a_free_slot_goes_to_the_user_who_holds_fewest():
    world = World(slots=4)
    queue(world, "a", *notebooks("a", 8))
    queue(world, "b", *notebooks("b", 8))
    world.idle("a0"), world.run(0.02), world.idle("a1"), world.run(0.02)
    assert slots_held(world) == {"a": 2, "b": 2}
    # Short cells do not lose their slots to long ones.
    for name in notebooks("b", 4):
        world.idle(name), world.run(0.02)
        assert slots_held(world) == {"a": 2, "b": 2}


def test_slots_that_come_free_together_are_shared():
    world = World(slots=4)
    queue(world, "c", "alone", exclusive=True)
    queue(world, "a", *notebooks("a", 4))
    queue(world, "b", *notebooks("b", 4))
    world.idle("alone")
    assert slots_held(world) == {"a": 2, "b": 2}


def test_users_take_turns_for_memory_too():
    world = World()
    queue(world, "a", *notebooks("a", 3), memory="10G")
    queue(world, "b", "b0", memory="10G")
    world.sample(card("A"))
    assert (world.admitted, list(world.waiting())) == (["a0"], ["b0", "a1", "a2"])


def test_class_still_goes_first():
    world = World(slots=1)
    queue(world, "a", "a0", "a1", priority="high")
    queue(world, "b", "b0")
    assert list(world.waiting()) == ["a1", "b0"]


def test_a_cell_on_another_gpu_costs_its_user_nothing():
    world = World(slots=1)
    queue(world, "c", "running")
    queue(world, "a", "elsewhere", gpus="B")
    queue(world, "a", "a0")
    queue(world, "b", "b0")
    assert list(world.waiting()) == ["a0", "b0"]


def test_a_low_cell_is_not_starved_by_its_own_users_stream_and_anothers():
    world = World(slots=1, aging=1)
    queue(world, "a", "a0", "a1")
    queue(world, "b", "b0", "b1")
    queue(world, "a", "low", priority="low")
    while (ended := world.admitted[-1]) != "low":
        assert world.now < 5
        world.run(0.1), world.idle(ended)
        queue(world, ended[0], ended)
    assert world.now > 1
