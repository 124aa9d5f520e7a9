"""Watching the broker, and acting on a kernel from outside."""

import contextlib
import os
import signal
import threading

import pytest

from jupyter_gpushare.client import watching
from jupyter_gpushare.client.actions import act
from jupyter_gpushare.client.discovery import find_broker, stop_broker
from jupyter_gpushare.model.errors import GpushareError
from jupyter_gpushare.model.host.paths import RUNTIME_VARIABLE
from jupyter_gpushare.model.protocol.messages import Watch, encode, reply_decoder
from jupyter_gpushare.model.status.snapshot import Status
from tests.kernel.frontend import OpenCell
from tests.site import TRAIN, eventually

UNBROKERED = Status(gpus=(), problems=("no broker",))


@pytest.fixture
def site(site, monkeypatch):
    monkeypatch.setenv(RUNTIME_VARIABLE, str(site.runtime))
    return site


def first(updates, condition):
    return eventually(lambda: condition(update := next(updates)) and update)


def states(update):
    return [row.state for row in update.status.kernels]


def test_a_viewer_gets_the_past_then_each_moment_once_and_changes_between_moments(site):
    [kernel] = site.kernels("")
    updates = watching.follow(lambda: UNBROKERED)
    with contextlib.closing(updates), find_broker(site.runtime) as stalled:
        # It asks for far more than its socket holds, and reads nothing.
        stalled.sendall(encode(Watch()) * 1000)
        history = []

        def record(update):
            history.extend(update.moments)
            return update

        recorded = map(record, updates)
        busy = OpenCell(site, kernel, "", "gpu.spin(0.002); gpu.synchronize()")
        first(
            recorded,
            lambda _: any(k.state == "running" and k.utilization for m in history for k in m.kernels),
        )
        busy.end()
        first(recorded, lambda update: states(update) == ["idle"])

        def is_told_between_moments():
            priority = "low" if site.row(kernel)["priority"] == "high" else "high"
            act(kernel.id, "priority", priority)
            return not first(recorded, lambda update: update.status.kernels[0].priority == priority).moments

        eventually(is_told_between_moments)
        times = [moment.time for moment in history]
        assert times == sorted(set(times))
        with contextlib.closing(watching.follow(lambda: UNBROKERED)) as late:
            assert list(next(late).moments[: len(history)]) == history

        stalled.settimeout(30)
        caught_up = map(reply_decoder.decode, stalled.makefile("rb"))
        next(update for update in caught_up if any(moment.time >= times[-1] for moment in update.moments))


def test_following_outlasts_a_broker_that_comes_hangs_and_goes(site, monkeypatch):
    monkeypatch.setattr(watching, "SILENT_SECONDS", 1.5)
    monkeypatch.setattr(watching, "UNBROKERED_SECONDS", 0.1)
    stop = threading.Event()
    updates = watching.follow(lambda: UNBROKERED, stop)
    assert next(updates).status == UNBROKERED
    assert site.status() is None
    script = site.script(TRAIN)
    broker = first(updates, states).status.broker.pid

    os.kill(broker, signal.SIGSTOP)
    try:
        first(updates, lambda update: "does not answer" in "".join(update.status.problems))
    finally:
        os.kill(broker, signal.SIGCONT)
    first(updates, states)

    script.kill()
    script.wait()
    stop_broker(site.runtime)
    first(updates, lambda update: update.status == UNBROKERED)
    stop.set()
    assert list(updates) == []


def test_a_class_set_from_outside_lasts_and_refusals_say_why(site):
    with pytest.raises(GpushareError, match="No broker is running"):
        act("nobody", "cancel")
    [kernel] = site.kernels("")
    busy = OpenCell(site, kernel, "").running()
    assert "low" in act(kernel.id, "priority", "low")
    assert site.row(kernel)["priority"] == "low"
    for arguments, text in [(("nobody", "cancel"), "not attached"), ((kernel.id, "cancel"), "cancel")]:
        with pytest.raises(GpushareError, match=text):
            act(*arguments)
    busy.end()
    stop_broker(site.runtime)
    # The gate may reach the new broker first, with the class that it was attached with.
    eventually(lambda: site.row(kernel).get("priority") == "low")
