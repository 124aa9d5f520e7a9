"""Legacy IPC works on remapped memory, which stays in place for just as long as a receiver has it open."""

import os
import signal
import subprocess
import sys

import pytest

from tests.broker.kernels.test_making_room import outsider
from tests.gate.memory.variant import variant_driver
from tests.gate.memory.worker import MIB, OUT_OF_MEMORY, ROOT, Worker, card
from tests.site import eventually

IMPORTS = "from tests.gate.memory.ipc_cells import *"
BAD_HANDLE = "error 400"
CANNOT_EXPORT = """
int cuMemCreate(word handle, word size, const int *properties, word flags) {
  return properties[1] ? 801 : SIMULATED(cuMemCreate)(handle, size, (word)properties, flags);
}
"""


def process(site, options="", **env):
    worker = Worker(site, options, **env)
    assert worker.run(f"{IMPORTS}; gpu.context") is None
    return worker


def sent(sender, size=4):
    """The handle of a new allocation, `place`, that begins with 'ours'."""
    return sender.run(f"place = allocate({size}); gpu.write(place, b'ours'); result = export(place)")


def pair(site, *options):
    sender, receiver = process(site, *options), process(site, *options)
    handle = sent(sender)
    assert receiver.run(f"handle = {handle!r}; place = receive(handle)") is None
    return sender, receiver


def movable_of(worker):
    """What a park moves, in MiB. It is awake afterwards."""
    worker.act("park")
    parked = worker.parked()
    worker.act("wake")
    return parked


@pytest.mark.parametrize("options", ["", "--mps"])
def test_a_kernel_and_its_children_share_in_every_direction(site, options):
    kernel = process(site, options)
    handle = sent(kernel)
    kernel.run("first, second = helper(), helper()")
    own = "(lambda at: (gpu.write(at, b'mine'), at, export(at))[1:])(allocate(4))"
    exchange = f"""
        first("gpu.write(receive(%r), b'O')" % {handle!r})
        at, handle = first({own!r})
        second("gpu.write(receive(%r), b'M')" % handle)
        gpu.write((theirs := receive(handle)) + 3, b'E')
        result = gpu.read(place, 4), gpu.read(theirs, 4), first(f'gpu.read({{at}}, 4)')
    """
    assert kernel.run(exchange) == (b"Ours", b"MinE", b"MinE")


def test_the_runtime_finds_the_same_calls(site):
    sender, receiver = process(site), process(site)
    find = "looked_up('cuIpcGetMemHandle')(byref(handle := Handle()), c_uint64(place)), bytes(handle)"
    handle = sent(sender)
    assert sender.run(f"result = {find}") == (0, handle)
    for version in (10000, 12000):
        opening = f"""
            opener, at = looked_up('cuIpcOpenMemHandle', {version}), c_uint64()
            result = opener(byref(at), Handle.from_buffer_copy({handle!r}), 1), gpu.read(at.value, 4)
            result += (looked_up('cuIpcCloseMemHandle')(at),)
        """
        assert receiver.run(opening) == (0, b"ours", 0)


def test_it_behaves_as_plain_memory_does(site):
    def observe(options):
        sender, receiver = process(site, options), process(site, options)
        handle = sent(sender, 3)
        of_sender = [
            f"export(place + 512) == {handle!r} != export(allocate(3))",
            "made('cuPointerGetAttribute', 10, c_uint64(place))",
            f"receive({handle!r})",
            "close(place)",
        ]
        receiver.run(f"handle = {handle!r}; place = receive(handle)")
        of_receiver = [
            "receive(handle) == place",
            "extent(place + MIB) == (place, 3 * MIB)",
            "made('cuPointerGetAttribute', 1, c_uint64(place)) == gpu.context.value",
            "[made('cuPointerGetAttribute', what, c_uint64(place)) for what in (2, 10, 12)]",
            "made('cuIpcOpenMemHandle_v2', Handle.from_buffer_copy(handle), 2)",
            "export(place)",
            "gpu.free(place)",
            "close(place + 512)",
            "close(place), gpu.read(place, 4)",
            "close(place)",
            "close(place)",
        ]
        return [*map(sender.evaluate, of_sender), *map(receiver.evaluate, of_receiver)]

    remapped = observe("")
    assert remapped == observe("--no-park")
    assert remapped[:3] + remapped[-3:] == [True, 1, "error 201", (None, b"ours"), None, "error 1"]


def test_what_is_open_stays_and_the_rest_is_parked_unasked(make_site):
    sender, receiver = pair(make_site(settings={"idle_parking_seconds": 1}))
    sender.hold(8), receiver.hold(6)
    eventually(lambda: (sender.parked(), receiver.parked()) == (8, 6))
    assert (sender.row()["stays_resident"], receiver.row()["stays_resident"]) == (None, None)
    assert receiver.run("gpu.write(place, b'O'); result = data.is_intact()") is True
    assert sender.evaluate("gpu.read(place, 4), data.is_intact()") == (b"Ours", True)


@pytest.mark.parametrize(
    "ending", ["close(place)", "gpu.call('cuDevicePrimaryCtxReset_v2', 0)", "os.kill(os.getpid(), 9)"]
)
def test_it_can_move_again_once_the_receiver_is_done(site, ending):
    sender, receiver = pair(site)
    other = sender.hold(2).evaluate("export(data.address)")
    sender.run("spare = allocate(16)")
    # Neither another open allocation nor a forked child keeps this one in place.
    receiver.run(f"receive({other!r}); child_id = os.fork() or (sleep(30), os._exit(0))")
    forked = receiver.evaluate("child_id")
    try:
        assert movable_of(sender) == 16
        receiver.submit(ending)
        eventually(lambda: movable_of(sender) == (20 if ending == "close(place)" else 22))
    finally:
        os.kill(forked, signal.SIGKILL)
    assert sender.evaluate("gpu.read(place, 4)") == b"ours"


def test_opening_wakes_a_parked_sender_and_a_bad_handle_does_not(site):
    sender, receiver = process(site), process(site)
    handle = sent(sender)
    sender.act("park")
    guessed = handle[:-1] + bytes([handle[-1] ^ 1])
    assert (receiver.run(f"receive({guessed!r})"), sender.parked()) == (BAD_HANDLE, 4)
    assert receiver.evaluate(f"gpu.read(receive({handle!r}), 4)") == b"ours"
    assert sender.evaluate("export(place)") == handle


def test_an_interrupt_ends_the_wait_for_a_sender_that_has_no_room(make_site):
    site = make_site(memory=card(100, contexts=3))
    sender, receiver = process(site), process(site)
    small, large = sent(sender), sent(sender, 60)
    receiver.run(f"kept = receive({small!r})")
    sender.act("park")
    blocker = outsider(site, 60)
    receiver.submit(f"receive({large!r})")
    sender.await_reason("")
    receiver.process.send_signal(signal.SIGINT)
    assert receiver.result() == "interrupted"
    blocker.kill()
    assert receiver.evaluate(f"extent(at := receive({large!r}))[1], gpu.read(at, 4)") == (60 * MIB, b"ours")
    receiver.run("close(at)")
    eventually(lambda: movable_of(sender) == 60)


def test_a_close_waits_for_the_receivers_work(site):
    sender, receiver = pair(site)
    assert receiver.run("gpu.spin(0.2); gpu.add(place, 1, 1); close(place); gpu.synchronize()") is None
    assert sender.evaluate("gpu.read(place, 4)") == b"purs"


def test_only_the_sender_is_charged_and_only_until_it_frees(site):
    sender, receiver = pair(site, "--memory 100M")
    assert (sender.evaluate("seen_memory()"), receiver.evaluate("seen_memory()")) == ((96, 100), (100, 100))
    assert receiver.hold(100).run("close(place); allocate(2)") == OUT_OF_MEMORY
    receiver.run("place = receive(handle)")
    assert sender.evaluate("gpu.free(place), seen_memory()") == (None, (100, 100))


@pytest.mark.parametrize("loss", ["gpu.free(place); allocate(4)", "os.kill(os.getpid(), 9)"])
def test_memory_that_has_gone_gives_an_error_that_says_so(site, loss):
    sender, [receiver] = process(site), site.kernels("")
    handle = sent(sender)
    forked = sender.evaluate("os.fork() or (sleep(30), os._exit(0))")
    try:
        sender.submit(loss)
        assert sender.process.wait(10) if "kill" in loss else sender.result() is None
        receiver.run(f"import sys; sys.path.append({ROOT!r})\n{IMPORTS}")
        failed = receiver.wait(receiver.submit(f"receive({handle!r})"))
    finally:
        os.kill(forked, signal.SIGKILL)
    assert (failed.error_name, "has freed it, has ended" in failed.stream) == ("DriverError", True)


def test_a_receiver_with_no_gate_gets_an_error(site):
    handle = sent(process(site))
    program = f"{IMPORTS}\nreceive({handle!r})"
    ended = subprocess.run([sys.executable, "-c", program], env=site.env, cwd=ROOT, capture_output=True)
    assert (ended.returncode, b"CUDA_ERROR_INVALID_HANDLE" in ended.stderr) == (1, True)


@pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to become another user")
def test_another_user_is_not_served(site):
    sender, receiver = process(site), process(site)
    handle = sent(sender)
    assert receiver.run(f"os.seteuid(65534); receive({handle!r})") == BAD_HANDLE
    assert receiver.evaluate(f"os.seteuid(0) or gpu.read(receive({handle!r}), 4)") == b"ours"


def test_a_receiver_on_another_gpu_can_use_it(make_site):
    site = make_site(gpus=2)
    sender, receiver = process(site, "--gpu 0,1"), process(site, "--gpu 0,1")
    handle = sent(sender)
    assert receiver.run(f"gpu.real = Gpu(1); gpu.add(receive({handle!r}), 1, 1); gpu.synchronize()") is None
    assert sender.evaluate("gpu.read(place, 4)") == b"purs"


def test_a_driver_that_cannot_export_still_parks_and_the_failure_names_the_option(site):
    sender = process(site, **variant_driver(site, CANNOT_EXPORT))
    assert sent(sender) == "error 1"
    assert sender.evaluate("made('cuPointerGetAttribute', 10, c_uint64(place))") == 0
    assert "--no-park" in sender.evaluate("this_process.gate.last_refusal()")
    assert (sender.evaluate("this_process.gate.sharing_refusals()"), movable_of(sender)) == (1, 4)


def test_a_kernel_that_has_shared_is_not_parked_deeply(site):
    [kernel] = site.kernels("")
    kernel.run(f"import sys; sys.path.append({ROOT!r})\n{IMPORTS}\nexport(gpu.allocate(4 << 20))")
    assert "has shared GPU memory" in "".join(kernel.wait(kernel.submit("%gpushare park --deep")).traceback)
