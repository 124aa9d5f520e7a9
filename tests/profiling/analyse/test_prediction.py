import pytest

from jupyter_gpushare import GpushareError
from jupyter_gpushare.nvidia.nvml import Activity
from jupyter_gpushare.profiling.analyse.prediction import forecast, predict_pair
from tests.profiling.recordings import recording

CHATTY = recording({"compute": (15, 0.9)}, "chatty")
HEAVY = recording({"compute": (2.1, 0.48)}, "heavy")
SENSITIVITY = {"compute": (1.2, 1), "bandwidth": (1.6, 1), "compute-long": (9, 1), "bandwidth-long": (11, 1)}


def test_under_time_slicing_a_neighbour_presses_by_the_length_of_its_turns():
    both = predict_pair(CHATTY, HEAVY)
    assert both.first.slowdown == pytest.approx(15)
    assert both.second.slowdown == pytest.approx(1 + 1.1 / 9)
    assert "heavy beside chatty: about 1.12" in repr(both)


@pytest.mark.parametrize(
    ("launch_seconds", "busy", "memory", "expected"),
    [
        (50e-6, 100, 0, 1.2),
        (50e-6, 100, 100, 1.6),
        (50e-6, 50, 25, 1.2),
        (1050e-6, 100, 0, 5.1),
        (2e-3, 100, 50, 10),
        (4e-3, 100, 0, 17),
    ],
)
def test_under_mps_it_presses_by_its_load_and_its_launches(launch_seconds, busy, memory, expected):
    activity = Activity(busy, dram_activity=memory)
    neighbour = recording(
        {}, sharing="mps", seconds=1, launches=busy / 100 / launch_seconds, activity=activity
    )
    assert forecast(recording(SENSITIVITY, sharing="mps"), neighbour).slowdown == pytest.approx(expected)


def test_a_profile_that_lacks_a_stressor_predicts_no_number():
    both = predict_pair(recording({"launch": (2, 0.5)}), recording({"compute": (2, 0.5)}))
    assert (both.first.slowdown, both.second.slowdown) == (None, None)
    assert "the first cell has no clean figure beside compute" in both.second.problem


@pytest.mark.parametrize(("other", "text"), [({"sharing": "mps"}, "under MPS"), ({"gpu": "Other"}, "models")])
def test_profiles_that_were_taken_differently_are_refused(other, text):
    with pytest.raises(GpushareError, match=text):
        predict_pair(HEAVY, recording({}, **other))
