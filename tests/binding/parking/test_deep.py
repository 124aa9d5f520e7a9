import os
import signal

import psutil
import pytest

from jupyter_gpushare.binding.parking.deep import KEEPERS_IN_A_ROW
from jupyter_gpushare.model.errors import BrokerError
from tests.broker.kernels.test_making_room import outsider
from tests.gate.memory.worker import MIB, ROOT, Worker, card, workers
from tests.kernel.frontend import LOAD_DRIVER, await_text
from tests.site import eventually


def used(site):
    return site.status()["gpus"][0]["memory_used"] // MIB


def test_a_kernel_with_no_gate_leaves_nothing_on_the_card(make_site):
    site = make_site(memory=card(100, contexts=1))
    kernel = site.bare_kernel(PYTHONPATH=ROOT)
    kernel.run(f"{LOAD_DRIVER}\n%load_ext jupyter_gpushare\n%gpushare attach")
    kernel.run("from tests.gate.memory.cells import *\ndata = Data(16)")
    assert "--deep" in "".join(kernel.wait(kernel.submit("%gpushare park")).traceback)
    assert kernel.run("%gpushare park --deep").stream == "Parked 80 MiB.\n"
    assert "parked" in kernel.run("%gpushare status").stream
    eventually(lambda: used(site) == 0)

    hog = outsider(site, 50)
    cell = kernel.submit("ran = True")
    await_text(kernel, cell, "needs 80 MiB")
    kernel.interrupt()
    assert kernel.wait(cell).error_name == "CellCancelled"
    hog.kill()
    assert kernel.evaluate("data.is_intact(), 'ran' in dir()") == (True, False)
    assert kernel.evaluate("%gpushare park --deep\ndata.is_intact()") is True


def test_any_call_brings_it_back_even_with_the_gil_held(site):
    worker = Worker(site).hold(16)
    holding_gil = "ctypes.PyDLL('libcuda.so.1').cuCtxSynchronize()"
    for call in ("data.work()", holding_gil):
        worker.run(f"in_thread(lambda: (wait_for('go'), {call}, os.remove('go')))")
        worker.act("park")
        assert worker.act("deep park") == "Parked 80 MiB."
        (site.work / "go").touch()
        eventually(lambda: not (site.work / "go").exists())
        assert worker.is_intact()


def test_it_outlives_its_keeper_and_its_broker(site):
    worker = Worker(site).hold(16)
    worker.act("deep park")
    [keeper] = psutil.Process(worker.pid).children()
    keeper.kill()
    os.kill(site.status()["broker"]["pid"], signal.SIGKILL)
    eventually(lambda: worker.row().get("memory_parked") == 80 * MIB)
    assert worker.act("wake", wait=True) == "It is awake."
    assert worker.is_intact()
    eventually(lambda: not psutil.Process(worker.pid).children())


def test_failing_keepers_never_leave_it_locked(make_site):
    site = make_site(memory=card(76, contexts=1))
    worker = Worker(site).hold(16)
    worker.act("deep park")
    site.machine.fail_calls("cuCheckpointProcessGetState", times=KEEPERS_IN_A_ROW, code=999)
    [keeper] = psutil.Process(worker.pid).children()
    keeper.kill()
    # With the memory back, the card has no room for it a second time.
    site.machine.fail_calls("cuCheckpointProcessUnlock", code=999)
    eventually(lambda: worker.evaluate("this_process.parking.is_deeply_parked") is False)
    assert worker.is_intact()


def test_a_kernel_whose_gpu_is_lost_is_told_before_a_cell_can_hang(site):
    kernel = site.bare_kernel(PYTHONPATH=ROOT)
    kernel.run("%load_ext jupyter_gpushare\n%gpushare attach")
    kernel.run("from tests.gate.memory.cells import *\ndata, unsaved = Data(16), 42")
    kernel.run("%gpushare park --deep")
    site.machine.lose_gpu(0)
    assert "The cell has not run" in "".join(kernel.wait(kernel.submit("data.work()")).traceback)
    eventually(lambda: site.status()["kernels"][0]["idle_seconds"] > 0)
    rescue = kernel.run("unsaved")
    assert (rescue.result, "A GPU call will hang" in rescue.stream) == ("42", True)
    for magic, cause in [("wake", "error 46"), ("attach", "not restore"), ("detach", "not restore")]:
        assert cause in "".join(kernel.wait(kernel.submit(f"%gpushare {magic}")).traceback)


def test_what_the_driver_excludes_is_refused(site):
    client, managed, unlucky = workers(site, "--mps", "", "")
    managed.run("made('cuMemAllocManaged', c_size_t(MIB), 1)")
    site.machine.fail_calls("cuCheckpointProcessCheckpoint", code=999)
    for worker, cause in [(client, "MPS client"), (managed, "managed memory"), (unlucky, "error 999")]:
        worker.hold(4)
        with pytest.raises(BrokerError, match=cause):
            worker.act("deep park")
        assert worker.is_intact()


def test_an_old_driver_is_named(make_site):
    worker = Worker(make_site(driver="535.104")).hold(4)
    with pytest.raises(BrokerError, match="570"):
        worker.act("deep park")
    assert worker.is_intact()


@pytest.mark.parametrize("allowed", [False, True])
def test_only_the_setting_frees_contexts_unasked(make_site, allowed):
    site = make_site(memory=card(20, contexts=3), settings={"deep_parking": allowed})
    managed, idle, asker = workers(site, "", "", "")
    managed.run("made('cuMemAllocManaged', c_size_t(MIB), 1)")
    idle.hold(4)
    eventually(lambda: idle.row()["idle_seconds"] > 1.5)
    assert asker.run("allocate(60)") == (None if allowed else "error 2")
    assert (managed.parked(), idle.parked()) == (0, 68 if allowed else 0)
