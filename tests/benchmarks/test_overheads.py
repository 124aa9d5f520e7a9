import pytest

from benchmarks.overheads import figures
from benchmarks.overheads.figures import ALONE, BESIDE_HIGH, DETACHED, NO_GATE, ORDINARY, Samples


def test_a_steady_drift_cancels():
    order = [name for number in range(4) for name in figures.in_turn("abc", number)]
    assert len({sum(place for place, each in enumerate(order) if each == name) for name in "abc"}) == 1


def test_each_round_is_compared_with_its_own_baseline():
    series = {NO_GATE: [1, 2, 4], ALONE: [1.01, 2.04, 4]}
    assert figures.percent_slower(series, ALONE) == pytest.approx([1, 2, 0])
    assert figures.added_milliseconds(series, ALONE) == pytest.approx([10, 40, 0])


@pytest.mark.parametrize(
    ("name", "variant", "outcome"),
    [
        ("resnet", ALONE, "| 1% | MISS |"),
        ("resnet", BESIDE_HIGH, "| 3% | PASS |"),
        (figures.LAUNCH_BOUND, ALONE, "| 3% | PASS |"),
        (figures.LAUNCH_BOUND, BESIDE_HIGH, "|  |  |"),
    ],
)
def test_two_percent_slower_is_judged_by_the_rows_own_target(name, variant, outcome):
    steps = {name: {NO_GATE: [1], DETACHED: [1.02], variant: [1.02]}}
    row = f"| {name} | {variant} | 1020.000 | 0.00% | 2.00% (2.00 to 2.00) | 1 {outcome}"
    assert row in figures.render(Samples({"GPU": "Test card"}, steps))


@pytest.mark.parametrize(("gpu", "heading"), [("Simulated GPU", "Time (simulated)"), ("Test card", "Time")])
def test_times_are_judged_and_labelled(gpu, heading):
    cells = {NO_GATE: [0.002] * 3, ORDINARY: [0.003, 0.004, 0.009]}
    text = figures.render(Samples({"GPU": gpu}, cells=cells))
    assert f"| {heading} |" in text
    assert "| added to an ordinary cell | 2.00 ms (1.50 to 4.50) | 3 | 1 ms | MISS |" in text
