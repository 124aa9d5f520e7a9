from collections import Counter

import pytest

from tests.scheduling.world import World, card


@pytest.mark.parametrize(
    ("cards", "best"),
    [
        ([card("A"), card("B")], "A"),
        ([card("A", free=4), card("B")], "B"),
        ([card("A", utilization=90), card("B", free=12)], "B"),
        ([card("A", free=1), card("B", utilization=100)], "B"),
        ([card("A"), card("B", free=70, total=80)], "B"),
        ([card("A", utilization=None), card("B")], "B"),
        ([card("A", free=1), card("B", free=None, total=None)], "B"),
    ],
)
def test_auto_weighs_memory_and_load(cards, best):
    world = World()
    world.sample(*cards)
    assert world.place("new", "AB") == best


def test_kernels_that_have_not_allocated_yet_are_spread():
    world = World()
    world.sample(*map(card, "ABCD"))
    for name in "12345678":
        world.attach(name, gpus=world.place(name, "ABCD"))
    assert Counter(info.gpus[0] for info, _ in world.declared.values()) == dict.fromkeys("ABCD", 2)


def test_a_kernel_is_not_in_its_own_way():
    world = World()
    world.sample(card("A"), card("B"))
    world.attach("again")
    assert (world.place("again", "AB"), world.place("new", "AB")) == ("A", "B")
