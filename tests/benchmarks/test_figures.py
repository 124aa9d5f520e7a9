import statistics
from itertools import islice

import pytest

from benchmarks.common.figures import percentile
from benchmarks.interference import figures
from benchmarks.interference.figures import Window


@pytest.mark.parametrize(
    ("values", "percent", "expected"),
    [([7], 95, 7), ([3, 1, 2], 50, 2), ([0, 10], 95, 9.5), (range(101), 95, 95), ([1, 9, 5], 100, 9)],
)
def test_percentile_interpolates(values, percent, expected):
    assert percentile(values, percent) == pytest.approx(expected)


@pytest.mark.parametrize(("values", "expected"), [([2, 8], 4), ([1.5], 1.5), ([0, 3], 0)])
def test_geometric_mean(values, expected):
    assert figures.geometric_mean(values) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("moment", "expected"), [(9, 0), (10, 0), (10.5, 0.5), (11, 1), (12, 1.25), (15, 2), (99, 2)]
)
def test_the_step_under_way_counts_as_a_fraction(moment, expected):
    assert figures.steps_done([10, 11, 15], moment) == pytest.approx(expected)


def test_steps_that_end_at_the_same_moment_all_count():
    assert figures.steps_done([0, 1, 1, 2], 1) == 2


@pytest.mark.parametrize(("start", "end"), [(0, 4), (0.3, 2.9), (1.1, 1.2)])
def test_a_steady_rate_does_not_depend_on_the_windows_edges(start, end):
    step_times = [step / 2 for step in range(9)]
    assert figures.steps_per_second(step_times, Window(start, end, [])) == pytest.approx(2)


def test_pauses_repeat_for_a_seed_and_leave_the_foreground_busy_a_quarter_of_the_time():
    def draw(seed):
        return list(islice(figures.pauses(seed, "infer"), 5000))

    assert draw(1) == draw(1) != draw(2)
    assert min(draw(1)) >= 0
    assert 1 / (1 + statistics.mean(draw(1))) == pytest.approx(0.25, abs=0.01)


def test_a_pair_is_compared_with_the_median_alone():
    alone = Window(0, 100, [0.5, 0.5, 9])
    pair = figures.compare("infer", "resnet", Window(10, 20, [1, 2, 1]), alone, kept=0.45)
    assert pair.samples == 3
    assert pair.median_slowdown == pytest.approx(2)
    assert pair.p95_slowdown == pytest.approx(3.8)
    assert pair.busy_share == pytest.approx(0.4)
    assert pair.kept_of_left == pytest.approx(0.75)


def test_even_pauses_leave_the_foreground_busy_half_the_time_after_every_second_cell():
    pauses = list(islice(figures.even_pauses(1, "infer"), 6))
    assert min(pauses) >= 0
    assert len(set(pauses)) == 6
    assert [sum(pauses[:count]) for count in (2, 4, 6)] == pytest.approx([2, 4, 6])


@pytest.mark.parametrize(
    ("second_cell", "busy"),
    [((6, 7), 0.4), ((3, 6), 0.5), ((2, 3), 0.3)],
    ids=["apart", "overlapping", "inside"],
)
def test_time_in_which_two_foregrounds_run_counts_once(second_cell, busy):
    start, end = second_cell
    windows = [Window(0, 9, [3], [4]), Window(0.5, 10, [end - start], [end])]
    assert figures.common_window(windows).busy_share == pytest.approx(busy)


def test_a_break_between_rounds_counts_neither_as_time_nor_as_steps():
    window = figures.joined([Window(0, 2, [0.5], [1]), Window(10, 12, [1.5], [12])])
    assert window.busy_share == pytest.approx(0.5)
    assert figures.steps_per_second([0, 1, 2, 3, 10, 11, 12], window) == pytest.approx(1)
