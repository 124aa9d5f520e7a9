"""A test has only one Unix user, so these go by status documents that show a second."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from jupyter_gpushare import GpushareError
from jupyter_gpushare.model.status.snapshot import KernelStatus, Status
from jupyter_gpushare.profiling.measure import disturbances, neighbours

MINE = KernelStatus("a1", 1, "me", "a.ipynb", (0,), "normal", "running", 0, 0, 0, True, False, (1,), 1, 1, 10)
THEIRS = replace(MINE, id="b2", user="bob", notebook="b.ipynb", pids=(2,))


@pytest.mark.parametrize(
    ("mine", "theirs", "companions", "expected"),
    [
        ({"launches": 99}, {"yielded_seconds": 5}, (), None),
        ({"yielded_seconds": 1.1}, {}, (), "this kernel was paused for another"),
        ({}, {"launches": 11}, (), "kernel b2 of bob used the GPU"),
        ({}, {"gpu_seconds": 1.5}, (), "kernel b2 of bob used the GPU"),
        ({}, {"launches": 11, "gpus": (1,)}, (), None),
        ({}, {"launches": 11}, ("b2",), None),
    ],
)
def test_a_pause_or_an_uninvited_launch_is_a_disturbance(monkeypatch, mine, theirs, companions, expected):
    statuses = iter(
        [Status((), (MINE, THEIRS)), Status((), (replace(MINE, **mine), replace(THEIRS, **theirs)))]
    )
    monkeypatch.setattr(disturbances, "read_status", lambda: next(statuses))
    watching = disturbances.Disturbances("a1", 0, SimpleNamespace(active_since=lambda _: set()))
    watching.begin()
    assert watching.end(False, companions) == expected


@pytest.mark.parametrize(
    ("kernels", "text"),
    [
        ([THEIRS], "is a kernel of bob"),
        ([replace(THEIRS, user="me"), replace(THEIRS, user="me", id="c3")], "Use one ID: b2, c3"),
        ([replace(THEIRS, user="me", gated=False)], "has no gate"),
        ([replace(THEIRS, user="me", observed=True)], "only observed"),
    ],
)
def test_only_one_kernel_of_ones_own_that_can_be_paused_is_a_neighbour(monkeypatch, kernels, text):
    monkeypatch.setattr(neighbours, "read_status", lambda: Status((), (MINE, *kernels)))
    monkeypatch.setattr(neighbours, "user_name", lambda _: "me")
    with pytest.raises(GpushareError, match=text):
        neighbours.choose(["b"], {}, "a1")
