from jupyter_gpushare.model.containers.round_robin import RoundRobin


def test_each_is_visited_once_a_round_while_they_come_and_go():
    items = dict.fromkeys("abcde")
    round_robin = RoundRobin(items, 2)
    assert round_robin.next_few() == ["a", "b"]
    del items["c"]
    items["f"] = None
    assert [round_robin.next_few() for _ in range(6)] == [
        ["d"],
        ["e"],
        ["a", "b"],
        ["d", "e"],
        ["f"],
        ["a", "b"],
    ]
