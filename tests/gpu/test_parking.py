"""Parked memory leaves the card, and comes back with the same bytes. No test fills the card."""

import re
import statistics
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from jupyter_gpushare.broker.status.sampler import PERIOD_SECONDS
from jupyter_gpushare.model.values.sizes import parse_size
from tests.gate.memory.mover import Mover
from tests.gpu.lab import START_UP_SECONDS, attach, require
from tests.gpu.test_caps import EXPANDABLE, POOLED, kernel_with, mps_client
from tests.site import Site, eventually

pytestmark = pytest.mark.gpu

MIB = 1 << 20
SIZE = 256 * MIB
# NVML's figure also moves with the driver's own needs.
NEARLY = SIZE * 3 // 4

DRIVER_FACTS = """
import ctypes, struct, threading
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from jupyter_gpushare.simulator.program import Gpu

gpu, facts = Gpu(), {}
cuda, size, zero = gpu.cuda, c_size_t(4 << 20), c_uint64()
assert not hasattr(cuda, "gpushare_join"), "the gate is in the way"

def made(name, *arguments, kind=c_uint64):
    value = kind()
    gpu.call(name, byref(value), *arguments)
    return value

def note(fact, found, wanted):
    print(f"{fact}: {found}", flush=True)
    facts[fact] = found == wanted

def function(name, version):
    found = c_void_p()
    gpu.call("cuGetProcAddress", name.encode(), byref(found), version, zero)
    return found.value

newest = made("cuDriverGetVersion", kind=c_int).value
for since, names in {
    3020: "cuMemAlloc cuMemAllocPitch cuMemFree cuMemGetInfo cuDeviceTotalMem",
    4010: "cuIpcGetMemHandle",
    10020: "cuMemCreate cuMemRelease cuMemMap cuMemUnmap cuMemSetAccess",
    11020: "cuMemAllocAsync cuMemAllocFromPoolAsync cuMemFreeAsync",
}.items():
    changed = [name for name in names.split() if function(name, since) != function(name, newest)]
    note(f"signatures that have changed since {since}", changed, [])

remaps, for_rdma = (made("cuDeviceGetAttribute", number, 0, kind=c_int).value for number in (102, 110))
note("it can remap", remaps, 1)
properties = struct.pack("4i8xBB6x", 1, 0, 1, 0, 0, for_rdma)
note("2 MiB are whole granules", (2 << 20) % made("cuMemGetAllocationGranularity", properties, 0).value, 0)
too_much = c_size_t(2 * (made("cuDeviceTotalMem_v2", 0).value >> 21 << 21))
note("too much is out of memory", cuda.cuMemCreate(byref(c_uint64()), too_much, properties, zero), 2)

address = made("cuMemAddressReserve", size, zero, zero, zero)

def back():
    handle = made("cuMemCreate", size, properties, zero)
    gpu.call("cuMemMap", address, size, zero, handle, zero)
    gpu.call("cuMemSetAccess", address, size, struct.pack("3i", 1, 0, 3), c_size_t(1))
    return handle

def in_thread(name, *places):
    def copy():
        gpu.make_current()
        stream = gpu.stream(non_blocking=True)
        gpu.call(name, *places, size, stream)
        gpu.call("cuStreamSynchronize", stream)
    thread = threading.Thread(target=copy)
    thread.start()
    thread.join()

handle, inside = back(), c_uint64(address.value + 512)
gpu.write(address.value, struct.pack("I", 40))
gpu.add(address.value, 1, 1)
gpu.synchronize()
kind, base, length = c_int(), c_uint64(), c_size_t()
gpu.call("cuPointerGetAttribute", byref(kind), 2, inside)
gpu.call("cuMemGetAddressRange_v2", byref(base), byref(length), inside)
note("it looks plain", (kind.value, base.value, length.value), (2, address.value, size.value))
refused = [cuda.cuIpcGetMemHandle(ctypes.create_string_buffer(64), place) != 0
           for place in (address, c_uint64(gpu.allocate(size.value)))]
note("legacy IPC refuses mapped, plain", refused, [True, False])

pinned = made("cuMemHostAlloc", size, 0)
in_thread("cuMemcpyDtoHAsync_v2", pinned, address)
gpu.call("cuMemUnmap", address, size)
gpu.call("cuMemRelease", handle)
event = made("cuEventCreate", 0)
harmless = [cuda.cuEventRecord(event, None), cuda.cuCtxSynchronize(), cuda.cuEventQuery(event),
            cuda.cuMemGetInfo_v2(byref(c_size_t()), byref(c_size_t()))]
note("events, waits and gauges work while it is unmapped", harmless, [0] * 4)
back()
in_thread("cuMemcpyHtoDAsync_v2", address, pinned)
gpu.add(address.value, 1, 1)
note("the same address works with new memory", struct.unpack("I", gpu.read(address.value, 4)), (42,))

pool = made("cuDeviceGetMemPool", 0)
gpu.call("cuMemPoolSetAttribute", pool, 4, byref(c_uint64(-1)))

def pool_has():
    gpu.synchronize()
    reserved, used = c_uint64(), c_uint64()
    gpu.call("cuMemPoolGetAttribute", pool, 5, byref(reserved))
    gpu.call("cuMemPoolGetAttribute", pool, 7, byref(used))
    return reserved.value >= size.value, used.value

pooled = made("cuMemAllocAsync", size, None)
note("a pool in use", pool_has(), (True, size.value))
gpu.call("cuMemFreeAsync", pooled, None)
note("a pool after a free", pool_has(), (True, 0))
gpu.call("cuMemPoolTrimTo", pool, zero)
note("a pool after a trim", pool_has(), (False, 0))
[fact for fact, holds in facts.items() if not holds]
"""

JPEG = """
from torchvision.io import decode_jpeg, encode_jpeg
files = [encode_jpeg(torch.randint(256, (3, 1080, 1920), dtype=torch.uint8)) for _ in range(4)]
decode = lambda: [image.sum().item() for image in decode_jpeg(files, device="cuda")]
"""
# CUVIDDECODECREATEINFO, for 1080p H.264.

# Each defines `content()`, which reads SIZE bytes back from the GPU.
TORCH = f"""
import torch
big = torch.rand({SIZE // 4}, device="cuda")
content = lambda: big.cpu().numpy()
"""
CUPY = f"""
import cupy, numpy
big = cupy.asarray(numpy.random.default_rng(0).random({SIZE // 4}, "f4"))
content = big.get
"""
# JAX keeps the host's copy of an array that it has read back once.
JAX = f"""
import jax, numpy
big = jax.device_put(numpy.random.default_rng(0).random({SIZE // 4}, "f4"))
content = lambda: numpy.asarray(-big)
"""
DIGESTS = "steps.digest(workload.step()), steps.digest(content())"


def fill(kernel, data, workload, options="", first=""):
    """Attaches the kernel and gives it data. Returns the digests that it must keep."""
    code = f"{first}\n{attach('normal', options)}import steps, {workload} as workload\n{data}\n{DIGESTS}"
    return kernel.evaluate(code, START_UP_SECONDS)


def holder(lab, data, workload, allocator=None, first=""):
    kernel = kernel_with(lab, allocator)
    digests = fill(kernel, data, workload, first=first)
    if allocator == EXPANDABLE:
        assert kernel.evaluate("all(part['is_expandable'] for part in torch.cuda.memory_snapshot())")
    return kernel, digests


def row(lab):
    return lab.status_of("normal")


def on_card(lab):
    return row(lab)["memory_used"] or 0


def park(lab, kernel, options=""):
    said = kernel.run(f"%gpushare park {options}").stream
    print(said, end="")
    parked = row(lab)
    assert (parked["state"], parked["memory_parked"] >= SIZE) == ("parked", True), (said, parked)


def check_parking(lab, kernel, digests, first_call="pass"):
    park(lab, kernel)
    assert kernel.evaluate("sum(range(4))") == 6
    assert row(lab)["state"] == "parked", "a cell that leaves the GPU alone has woken it"
    assert kernel.evaluate(f"{first_call}\n{DIGESTS}") == digests
    assert row(lab)["memory_parked"] == 0

    # A reading from before the wake would not do.
    time.sleep(2 * PERIOD_SECONDS)
    before = on_card(lab)
    park(lab, kernel)
    lab.wait_until(lambda: on_card(lab) <= before - NEARLY, f"it holds much less than {before}")
    assert kernel.run("%gpushare wake").stream == "It is awake.\n"
    assert kernel.evaluate(DIGESTS) == digests
    assert row(lab)["stays_resident"] is None, "it would never be parked unasked"


def test_what_the_gate_assumes_of_the_driver(lab):
    cell = lab.kernel("ungated").run(DRIVER_FACTS)
    print(cell.stream)
    assert cell.result == "[]"


@pytest.mark.parametrize(
    ("data", "workload", "modules", "allocator"),
    [
        pytest.param(TORCH, "torch_compiled", ["torch", "triton"], None, id="torch.compile"),
        pytest.param(TORCH, "torch_eager", ["torch"], None, id="torch"),
        pytest.param(TORCH, "torch_eager", ["torch"], EXPANDABLE, id="expandable-segments"),
        pytest.param(JAX, "jax_jit", ["jax", "jax_plugins"], None, id="jax"),
        pytest.param(CUPY, "cupy_arrays", ["cupy"], None, id="cupy"),
    ],
)
def test_data_leaves_the_card_and_comes_back(lab, data, workload, modules, allocator):
    require(*modules)
    check_parking(lab, *holder(lab, data, workload, allocator=allocator))


def test_a_captured_graph_wakes_it_and_stays_valid(lab):
    require("torch")
    check_parking(lab, *holder(lab, TORCH, "torch_graph"), first_call="workload.captured.replay()")


def test_each_library_wakes_it_when_it_makes_the_first_call(lab):
    """One that launched through the driver's private tables would lose the context."""
    require("torch")
    kernel, _ = holder(lab, TORCH, "torch_libraries")
    for library in kernel.evaluate("list(workload.CALLS)"):
        call = f"workload.CALLS[{library!r}]()"
        # After these its plan is made, and PyTorch's cache has room for its result.
        before = kernel.evaluate(f"{call}\nsteps.digest({call}.cpu().numpy())")
        park(lab, kernel)
        kernel.run(f"result = {call}")
        assert row(lab)["memory_parked"] == 0, f"{library} went round the gate"
        assert kernel.evaluate("steps.digest(result.cpu().numpy())") == before, library


def test_decoding_a_jpeg_leaves_it_parkable(lab):
    require("torch", "torchvision")
    kernel = lab.kernel("images")
    before = kernel.evaluate(f"{attach('normal')}{TORCH}{JPEG}decode()", START_UP_SECONDS)
    for _ in range(2):
        park(lab, kernel)
        assert kernel.evaluate("decode()") == before
    assert row(lab)["stays_resident"] is None


def test_an_mps_client(lab):
    require("torch")
    with mps_client(lab) as kernel:
        digests = fill(kernel, TORCH, "torch_eager", "--mps")
        assert kernel.evaluate("from jupyter_gpushare.nvidia.driver import is_mps_client\nis_mps_client()")
        check_parking(lab, kernel, digests)


def test_the_drivers_own_pool_stays_and_is_reported(lab):
    require("torch")
    kernel, digests = holder(lab, TORCH, "torch_eager", allocator=POOLED)
    assert kernel.evaluate("torch.cuda.get_allocator_backend()") == "cudaMallocAsync"
    kernel.run(f"from jupyter_gpushare.simulator.program import Gpu\nGpu().allocate({8 * MIB})")
    said = kernel.run("%gpushare park").stream
    print(said)
    stays = re.fullmatch(
        r"Parked .*\. (?:(.*) cannot be moved, and|The memory .*) stays on the GPU.*\n", said
    )
    assert stays, said
    assert parse_size(stays[1]).amount >= SIZE
    assert 8 * MIB <= row(lab)["memory_parked"] < SIZE
    lab.wait_until(lambda: on_card(lab) >= SIZE, "the pool is counted")
    assert kernel.evaluate(DIGESTS) == digests


@pytest.mark.parametrize("allocator", [None, EXPANDABLE])
def test_emptying_the_cache_does_not_wake_it(lab, allocator):
    require("torch")
    kernel, digests = holder(lab, TORCH, "torch_eager", allocator=allocator)
    kernel.run("cached = big.clone()\ndel cached")
    park(lab, kernel)
    before = row(lab)["memory_parked"]
    kernel.run("torch.cuda.empty_cache()\ntorch.cuda.synchronize()\ntorch.cuda.mem_get_info()")
    after = row(lab)
    assert after["state"] == "parked"
    assert SIZE <= after["memory_parked"] <= before - NEARLY
    assert kernel.evaluate(DIGESTS) == digests


def test_a_background_thread_wakes_it_and_loses_no_work(lab):
    require("torch")
    kernel = lab.kernel("threaded")
    kernel.run(
        f"{attach('normal')}import threading, time, torch\n"
        f"counts = torch.zeros({SIZE // 4}, dtype=torch.int32, device='cuda')\n"
        "added, stop = 0, threading.Event()\n"
        "def count():\n"
        "    global added\n"
        "    with torch.cuda.stream(torch.cuda.Stream()):\n"
        "        while not stop.wait(0.001):\n"
        "            counts.add_(1)\n"
        "            added += 1\n"
        "torch.cuda.synchronize()\n"
        "thread = threading.Thread(target=count)\n"
        "thread.start()",
        START_UP_SECONDS,
    )
    for _ in range(5):
        # Only the thread can wake it, and this cell ends only if it does.
        kernel.run("seen = added\nwhile added < seen + 5 and thread.is_alive(): time.sleep(0.01)", 30)
        assert kernel.evaluate("thread.is_alive()")
        said = kernel.run("%gpushare park").stream
        moved = re.match(r"Parked (\S+ \w+)", said)
        assert moved, said
        assert parse_size(moved[1]).amount >= SIZE
    least, most, added = kernel.evaluate(
        "stop.set()\nthread.join()\ntorch.cuda.synchronize()\nint(counts.min()), int(counts.max()), added"
    )
    assert least == most == added >= 25


@pytest.mark.parametrize("gated", [True, False], ids=["gated", "no-gate"])
def test_deep_parking_leaves_nothing(lab, gated):
    require("torch")
    first = "" if gated else "import ctypes\nctypes.CDLL('libcuda.so.1')"
    kernel, digests = holder(lab, TORCH, "torch_graph", first=first)
    if not kernel.evaluate("import ctypes\nhasattr(ctypes.CDLL('libcuda.so.1'), 'cuCheckpointProcessLock')"):
        pytest.skip("deep parking needs driver 570")
    assert row(lab)["gated"] == gated
    lab.wait_until(lambda: on_card(lab) >= SIZE, "its memory is counted")
    park(lab, kernel, "--deep")
    lab.wait_until(lambda: on_card(lab) == 0, "nothing is left on the card")
    assert kernel.evaluate(DIGESTS) == digests
    if gated:
        # The checkpoint then meets addresses that are reserved and not mapped.
        park(lab, kernel)
        park(lab, kernel, "--deep")
        lab.wait_until(lambda: on_card(lab) == 0, "the context has gone too")
        assert kernel.evaluate(DIGESTS) == digests


class RealSite(Site):
    def simulate(self):
        return SimpleNamespace(uuids=[])


@pytest.fixture
def mover(real_gpu):
    """A process whose moves the test orders itself."""
    with RealSite() as site, closing(Mover(site, has_context=True, host_headroom=0)) as mover:
        mover.gpus = eventually(mover.pages.gpus)
        yield mover


def held_on_card(mover):
    """In MiB, by NVML. Free memory would also move with the tests that run beside this one."""
    mover.run("from jupyter_gpushare.nvidia.nvml import read_once")
    held = mover.run("result = {p.pid: p.memory_used for card in read_once().gpus for p in card.outsiders}")
    return held[mover.process.pid] / MIB


def test_a_park_of_a_given_size_frees_that_much(mover):
    mover.hold(512, 256, 128)
    [stack] = mover.sizes("stack")
    # The first park makes its streams.
    assert mover.park() == "done"
    assert mover.is_intact()
    before = held_on_card(mover)
    assert (mover.park(int(stack) + 200), mover.sizes("parked")) == ("done", [256])
    assert before - held_on_card(mover) == pytest.approx(stack + 256, abs=32)
    assert (mover.park(100), mover.sizes("parked")) == ("done", [384])
    assert mover.is_intact()


GREEN_CONTEXT = """
resource, description, green = ctypes.create_string_buffer(1024), c_void_p(), c_void_p()
gpu.call("cuDeviceGetDevResource", 0, resource, 1)
gpu.call("cuDevResourceGenerateDesc", byref(description), resource, 1)
gpu.call("cuGreenCtxCreate", byref(green), description, 0, 1)
gpu.spin(0.001, stream := gpu.handle("cuGreenCtxStreamCreate", green, 1, 0))
gpu.call("cuStreamSynchronize", stream)
gpu.call("cuStreamDestroy_v2", stream)
gpu.call("cuGreenCtxDestroy", green)
result = made("cuPointerGetAttribute", 1, c_uint64(held[0].address)) == gpu.context.value
"""


def test_memory_keeps_its_context_when_a_green_one_ends(mover):
    if not mover.run("result = hasattr(gpu.cuda, 'cuGreenCtxStreamCreate')"):
        pytest.skip("this driver has no green contexts")
    assert mover.hold(16).grant(GREEN_CONTEXT) is True
    assert mover.is_intact()


# It needs four times the default stack, and adds its argument to a number.
DEEP_STACK = """
.version 6.3
.target sm_52
.address_size 64
.visible .entry deep(.param .u64 number, .param .u32 index)
{
    .local .align 4 .b8 scratch[4096];
    .reg .pred %more;
    .reg .u32 %index, %value;
    .reg .u64 %base, %at;
    mov.u64 %base, scratch;
    mov.u32 %index, 0;
fill:
    mad.wide.u32 %at, %index, 4, %base;
    st.local.u32 [%at], %index;
    add.u32 %index, %index, 1;
    setp.lt.u32 %more, %index, 1024;
    @%more bra fill;
    ld.param.u32 %index, [index];
    mad.wide.u32 %at, %index, 4, %base;
    ld.local.u32 %value, [%at];
    ld.param.u64 %at, [number];
    cvta.to.global.u64 %at, %at;
    red.global.add.u32 [%at], %value;
    ret;
}
"""
CAPTURE_DEEP = f"""
module = c_void_p(made("cuModuleLoadData", {DEEP_STACK.encode()!r}))
deep, stream, graph = c_void_p(made("cuModuleGetFunction", module, b"deep")), gpu.stream(True), c_void_p()
number = allocate(2)
gpu.write(number, bytes(4))
launch = lambda: gpu.launch((deep, 1000, 256, (c_uint64(number), c_uint32(1001))), stream)
total = lambda: gpu.synchronize() or int.from_bytes(gpu.read(number, 4), "little") // (256_000 * 1001)
launch()
gpu.call("cuStreamBeginCapture_v2", stream, 2)
launch()
gpu.call("cuStreamEndCapture", stream, byref(graph))
runnable = c_void_p(made("cuGraphInstantiateWithFlags", graph, c_uint64()))
replay = lambda: gpu.call("cuGraphLaunch", runnable, stream) or total()
result = replay()
"""


def test_a_shrunk_context_frees_its_stack_and_keeps_its_graphs(mover):
    assert mover.run(CAPTURE_DEEP) == 2
    limit, before = mover.run("result = stack_limit()"), held_on_card(mover)
    assert (mover.park(1), mover.report.parked) == ("done", {})
    [shrunk], freed = mover.sizes("shrunk"), before - held_on_card(mover)
    print(f"A limit of {limit} bytes counts as {shrunk} MiB, and freed {freed} MiB.")
    assert shrunk > 0
    assert freed == pytest.approx(shrunk, rel=0.1)
    assert mover.grant("result = replay(), stack_limit()") == (3, limit)
    assert mover.park() == "done"
    assert mover.grant("launch(); result = replay()") == 5


@pytest.mark.parametrize("blocks", [8, 128])
@pytest.mark.parametrize("keeps", [False, True], ids=["fresh-pages", "kept-pages"])
def test_host_pages_can_be_used_again(mover, keeps, blocks):
    """With -s it shows the times, which the constants in memory/transfer.c change."""
    mover.offer(keeps_host_pages=keeps)
    size = 2048 // blocks
    mover.run(f"size = {size * MIB}; places = [allocate({size}) for _ in range({blocks})]")
    parks, wakes = [], []
    for value in (1, 0, 2, 3, 4, 5, 6):
        fill = f"for at in places: gpu.call('cuMemsetD8_v2', c_uint64(at), {value}, c_size_t(size))"
        assert mover.run(f"{fill}\ngpu.synchronize()") is None
        parks.append(mover.time_move("park"))
        wakes.append(mover.time_move("wake"))
        eventually(lambda: mover.report.host_spare == keeps * 2048 * MIB)
        same = (
            f"wanted = bytes([{value}]) * size; result = all(gpu.read(at, size) == wanted for at in places)"
        )
        assert mover.run(same) is True
    park, wake = (1000 * statistics.median(times[2:]) for times in (parks, wakes))
    shrunk = 1000 * statistics.median(
        mover.time_move("park", 1) and mover.time_move("wake") for _ in range(5)
    )
    print(f"2 GiB in {blocks}: park {park:.1f} ms, wake {wake:.1f} ms; only the context: {shrunk:.2f} ms")
