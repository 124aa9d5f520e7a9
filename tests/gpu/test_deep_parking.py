"""A call from any thread of a deeply parked kernel waits for the restore, and causes it."""

import time

import pytest

from tests.gpu.lab import START_UP_SECONDS, attach, require
from tests.gpu.test_parking import CUPY, JAX, SIZE, TORCH, on_card, row

pytestmark = pytest.mark.gpu

HAS_CHECKPOINTS = "hasattr(ctypes.CDLL('libcuda.so.1'), 'cuCheckpointProcessLock')"
CALLER = """
import ctypes, os, threading, time, zlib
digest = lambda: zlib.crc32(content())

def once_parked(call, path, is_used):
    def run():
        if is_used:
            call()
        ready.set()
        while not os.path.exists(path):
            time.sleep(0.01)
        call()
        os.remove(path)

    ready = threading.Event()
    threading.Thread(target=run).start()
    ready.wait()
"""
TORCH_CALLS = [
    "torch.cuda.synchronize()",
    "torch.randn(1000, device='cuda')",
    "torch.cuda.mem_get_info()",
    "torch.cuda.Event().record()",
    "event.query()",
]
WITH_GIL = "ctypes.PyDLL('libcuda.so.1').cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p()))"


def holder(lab, data):
    kernel = lab.kernel("deep")
    digest = kernel.evaluate(f"{attach('normal')}{data}\n{CALLER}\ndigest()", START_UP_SECONDS)
    if not kernel.evaluate(HAS_CHECKPOINTS):
        pytest.skip("deep parking needs driver 570")
    return kernel, digest


def stays_deeply_parked(lab, kernel):
    lab.wait_until(lambda: on_card(lab) > 0, "its memory is counted")
    print(kernel.run("%gpushare park --deep").stream, end="")
    time.sleep(0.5)
    return row(lab)["state"] == "parked" and row(lab)["memory_parked"] >= SIZE


@pytest.mark.parametrize("is_used", [False, True], ids=["new thread", "used thread"])
@pytest.mark.parametrize(
    ("modules", "data", "calls"),
    [
        pytest.param(
            ["torch"],
            f"{TORCH}event = torch.cuda.Event(); event.record()",
            [*TORCH_CALLS, WITH_GIL],
            id="torch",
        ),
        pytest.param(["cupy"], CUPY, ["cupy.cuda.runtime.deviceSynchronize()"], id="cupy"),
        pytest.param(["jax", "jax_plugins"], JAX, ["(-big).block_until_ready()"], id="jax"),
    ],
)
def test_a_threads_call_wakes_it(lab, tmp_path, modules, data, calls, is_used):
    require(*modules)
    kernel, digest = holder(lab, data)
    go = tmp_path / "go"
    for call in calls:
        kernel.run(f"once_parked(lambda: {call}, {str(go)!r}, {is_used})")
        # One of XLA's threads calls the driver a few seconds after its first use, which rightly wakes it.
        tries = 2 if "jax" in modules else 1
        assert any(stays_deeply_parked(lab, kernel) for _ in range(tries)), "it woke by itself"
        go.touch()
        began = time.monotonic()
        lab.wait_until(lambda: not go.exists(), f"{call} has returned")
        print(f"{call} took {time.monotonic() - began:.2f} s")
        assert kernel.evaluate("digest()") == digest


def test_room_can_be_reserved_with_no_context(lab):
    code = """
import statistics
from jupyter_gpushare.nvidia.driver import Driver
from jupyter_gpushare.nvidia.nvml import read_once
from jupyter_gpushare.nvidia.reservation import reserved
cuda = Driver()
uuid = cuda.uuid(cuda.start()[0])
card = lambda: next(gpu for gpu in read_once().gpus if gpu.uuid == uuid)
def attempt():
    before = card().memory_used
    with reserved({uuid: 1 << 30}) as fits:
        during = card().memory_used
    return fits, round((during - before) / 2**30, 1), round((card().memory_used - before) / 2**30, 1)
with reserved({uuid: 2 * card().memory_total}) as too_much_fits:
    pass
# NVML lists no process that has no context, and neighbours move the card's figure now and then.
statistics.mode(attempt() for _ in range(15)), too_much_fits
"""
    assert lab.kernel("reserver").evaluate(code, START_UP_SECONDS) == ((True, 1, 0), False)
