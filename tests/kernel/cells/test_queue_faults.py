"""The queue when a kernel or the broker fails, or the gate is missing."""

import contextlib
import os
import signal

import pytest

from tests.kernel.frontend import LOAD, LOAD_DRIVER, OpenCell
from tests.site import START_CUDA, eventually


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("first", ["", LOAD_DRIVER], ids=["with the gate", "without the gate"])
def test_a_queued_cell_is_over_when_its_gpu_work_is(shared_site, first):
    kernel = shared_site.bare_kernel()
    attached = kernel.run(f"{first}\n{LOAD}\n%gpushare attach --gpu 1\n{START_CUDA}\nside = gpu.stream(True)")
    assert ("No gate" in attached.stream) == bool(first)
    for stream in ("None", "side"):
        kernel.run(f"%%gpushare\ngpu.spin(0.5, {stream})")
        assert kernel.evaluate(f"gpu.cuda.cuStreamQuery({stream})") == 0
    kernel.close()


def test_a_restart_or_a_crash_frees_the_slot(shared_site):
    restarted, crashed, survivor = shared_site.kernels("--gpu 0", "--gpu 0", "--gpu 0")
    OpenCell(shared_site, restarted, "%%gpushare --exclusive").running()
    second = OpenCell(shared_site, crashed).waiting(restarted.id)
    restarted.restart()
    second.running()
    third = OpenCell(shared_site, survivor).waiting(crashed.id)
    os.kill(crashed.pid, signal.SIGKILL)
    third.running().end()
    eventually(lambda: [row["id"] for row in shared_site.status()["kernels"]] == [survivor.id])


def test_a_waiter_does_not_jump_in_when_the_broker_is_killed(site):
    owner, waiter = site.kernels("", "")
    exclusive = OpenCell(site, owner, "%%gpushare --exclusive").running()
    waiting = OpenCell(site, waiter).waiting("for an exclusive cell")
    old_broker = site.status()["broker"]["pid"]
    os.kill(old_broker, signal.SIGKILL)

    def waits_under_a_new_broker():
        status = site.status()
        is_new = status and status["broker"]["pid"] != old_broker
        return is_new and any("for an exclusive cell" in entry["reason"] for entry in status["queue"])

    eventually(waits_under_a_new_broker)
    waiting.waiting("for an exclusive cell")
    exclusive.end()
    assert waiting.end().stream == "began\n"


def test_a_stopped_broker_holds_no_cell_for_long(site):
    [kernel] = site.kernels("")
    with stopped(site.status()["broker"]["pid"]):
        for _ in range(20):
            cell = kernel.run("'ordinary'")
            assert (cell.stream, cell.displays) == ("", [])
        kernel.run("gpu.spin(0.001); gpu.synchronize()")
        queued = kernel.run("%%gpushare\n42")
        assert queued.result == "42"
        assert "The broker does not answer. This cell runs without waiting" in queued.stream
    site.await_state(kernel, "idle")
    assert kernel.run("%%gpushare\n42").stream == ""
