"""Each case is a run of one second, so its counts are rates too."""

import pytest

from jupyter_gpushare.nvidia.nvml import Activity
from jupyter_gpushare.profiling.analyse.verdict import judge
from jupyter_gpushare.profiling.records import Observation
from jupyter_gpushare.profiling.report.advice import advise
from tests.profiling.recordings import PEAK_RATES

EVENLY = dict.fromkeys(["compute", "bandwidth", "launch", "transfer"], 2.1)


def verdict(gauges, slowdowns=EVENLY, sharing="time-slicing", peak_rates=PEAK_RATES, **counts):
    """The gauges are utilisation, memory, and then GPM's SM, tensor and DRAM activity, and the bus."""
    counts = {"launches": 600, "gpu_seconds": 1, "host_copy_bytes": 0, "device_copy_bytes": 0} | counts
    return judge(Observation(1, activity=Activity(*gauges), **counts), peak_rates, sharing, slowdowns)


@pytest.mark.parametrize("has_gpm", [True, False])
@pytest.mark.parametrize(
    ("bound", "gauges", "counts"),
    [
        ("compute", (100, 25, 97, 94, 23), {}),
        ("compute", (100, 10, 99, 0, 8), {}),
        ("bandwidth", (100, 95, 98, 0, 88), {"launches": 2500}),
        ("bandwidth", (100, 95, 98, 0, 88), {"launches": 120_000}),
        ("bandwidth", (70, 60, 68, 0, 58), {}),
        ("launch", (30, 0, 1, 0, 0), {"launches": 150_000}),
        ("launch", (100, 1, 1, 0, 0), {"launches": 400_000}),
        ("launch", (15, 3, 8, 1, 2), {"launches": 15_000}),
        ("launch", (50, 45, 48, 0, 42), {"launches": 3000, "waits": 3000}),
        ("transfer", (100, 2, 0, 0, 2), {"launches": 200, "host_copy_bytes": 48e9}),
        ("transfer", (20, 1, 0, 0, 1), {"launches": 30, "host_copy_bytes": 7e9}),
    ],
)
def test_known_work_gets_its_verdict(bound, gauges, counts, has_gpm):
    assert verdict(gauges if has_gpm else gauges[:2], **counts).bound == bound


@pytest.mark.parametrize(
    ("bound", "gauges", "others"),
    [
        ("bandwidth", (), {"device_copy_bytes": 1300e9}),
        ("launch", (), {"launches": 200_000}),
        ("transfer", (90, 2, None, None, None, 45e9), {"host_copy_bytes": None}),
        ("transfer", (90, 1, 0, 0, 1), {"host_copy_bytes": 7e9}),
        ("transfer", (90, 1), {"host_copy_bytes": 7e9, "slowdowns": {"compute": 1.05}}),
        ("compute", (100, 25, 97, 94, 23), {"host_copy_bytes": 28e9}),
        ("compute", (100, 0), {"memory_gauge_moves": True}),
        ("compute", (100, None), {"sharing": "mps", "slowdowns": {"compute": 1.9, "bandwidth": 1.1}}),
        ("bandwidth", (100, None), {"sharing": "mps", "slowdowns": {"compute": 1.1, "bandwidth": 1.9}}),
    ],
)
def test_other_evidence_stands_in_for_a_missing_gauge(bound, gauges, others):
    assert verdict(gauges, **others).bound == bound


@pytest.mark.parametrize(
    ("reason", "gauges", "others"),
    [
        ("does not report", (), {}),
        ("look alike", (100, 0), {}),
        ("look alike", (100, None), {"slowdowns": {"compute": 1.1, "bandwidth": 2.1}}),
        ("look alike", (100, None), {"sharing": "mps"}),
        ("mixture", (100, 55, 90, 30, 52), {}),
        ("CPU or I/O", (5, 1), {"launches": 10_000, "gpu_seconds": 0.06}),
        ("only 40% of the time", (40, 10), {}),
        ("only 3% of the SMs", (100, 1, 3, 0, 1), {}),
        ("not pinned", (90, 1), {"host_copy_bytes": 7e9}),
        ("could not be measured", (100, 2), {"host_copy_bytes": None}),
        ("could not be measured", (100, 2), {"peak_rates": None}),
        ("process 7 used", (100, 25, 97, 94, 23), {"disturbance": "process 7 used the GPU"}),
    ],
)
def test_too_little_evidence_is_unknown_and_says_why(reason, gauges, others):
    found = verdict(gauges, **others)
    assert found.bound == "unknown"
    assert reason in found.reason


HIGH, LOW, EXCLUSIVE = "%gpushare priority high", "%gpushare priority low", "%%gpushare --exclusive"
MPS = "%gpushare attach --mps"


@pytest.mark.parametrize(
    ("bound", "sharing", "slowdowns", "lines"),
    [
        ("compute", "time-slicing", {}, []),
        ("compute", "time-slicing", {"compute": 2.1}, [HIGH, EXCLUSIVE]),
        ("unknown", "time-slicing", {"compute": 14}, [HIGH, MPS]),
        ("launch", "time-slicing", {"compute": 1.05}, [f"{MPS} --compute 25", LOW]),
        ("unknown", "mps", {"compute": 1.3, "compute-long": 9}, [HIGH, f"{MPS} --compute 75"]),
        ("unknown", "mps", {"compute": 3, "compute-long": 3}, [HIGH]),
    ],
)
def test_advice_follows_the_figures(bound, sharing, slowdowns, lines):
    assert [advice.line for advice in advise(bound, sharing, slowdowns)] == lines
