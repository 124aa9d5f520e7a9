"""Memory that others know of must not move."""

import subprocess

import pytest

from jupyter_gpushare.model.errors import BrokerError
from tests.gate.memory.test_ipc import CANNOT_EXPORT
from tests.gate.memory.variant import variant_driver
from tests.gate.memory.worker import Worker, parked_all_but
from tests.site import eventually

GET_HANDLE = (
    "handle = ctypes.create_string_buffer(64); gpu.call('cuIpcGetMemHandle', handle, c_uint64(place))"
)
OPEN_HANDLE = """
class Handle(ctypes.Structure): _fields_ = [('raw', ctypes.c_ubyte * 64)]
result = gpu.read(made('cuIpcOpenMemHandle_v2', Handle.from_buffer_copy(%r), 1), 4).decode()
"""
SHARE = f"{GET_HANDLE}; result = child({OPEN_HANDLE!r} % handle.raw).result"
ALLOCATOR = """
int allocate(int (*call)(void *, long), void *at, long size) { return call(at, size) + 1; }
int ask(int (*call)(void *, long, long), void *out, long what, long at) { return call(out, what, at) + 1; }
int share(int (*call)(void *, long, int, long), void *out, long what) { return call(out, what, 1, 0) + 1; }
"""


def library(site, name):
    path = site.work / name
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=ALLOCATOR, text=True, check=True)
    return f"ctypes.CDLL({str(path)!r})"


def test_sharing_works_under_no_park(site):
    worker = Worker(site, "--no-park")
    assert worker.run(f"place = allocate(4); gpu.write(place, b'ours'); {SHARE}") == "ours"
    assert "--no-park" in worker.row()["stays_resident"]


def test_a_call_that_only_plain_memory_allows_fails_and_names_the_option(site):
    [kernel] = site.kernels("")
    kernel.run("from ctypes import byref, c_int, c_uint64\nplace = c_uint64(gpu.allocate(4 << 20))")
    failed = kernel.wait(kernel.submit("gpu.call('cuPointerSetAttribute', byref(c_int(1)), 6, place)"))
    assert (failed.error_name, "--no-park" in failed.stream) == ("DriverError", True)


def test_exported_memory_stays_and_the_rest_moves_only_on_request(make_site):
    site = make_site(settings={"idle_parking_seconds": 2})
    worker = Worker(site)
    worker.run("""
        handle = create(4)
        shared = Data(4, map_handles([handle], 4))
        gpu.call('cuMemExportToShareableHandle', byref(c_int()), handle, 1, c_uint64())
    """)
    worker.hold(8)
    witness = Worker(site).hold(2)
    eventually(witness.parked)
    assert (worker.parked(), "shares GPU memory" in worker.row()["stays_resident"]) == (0, True)
    assert worker.act("park") == parked_all_but(8, 4)
    assert worker.evaluate("data.is_intact() and shared.is_intact()") is True


def test_pytorchs_expandable_segments_keep_only_what_is_sent_in_place(make_site):
    site = make_site(settings={"idle_parking_seconds": 1})
    worker = Worker(site)
    sharing = f"""
        shared, torch = Data(4, map_handles([handle := create(4)], 4)), {library(site, "libc10_cuda.so")}
        result = [torch.share(gpu.cuda.cuMemExportToShareableHandle, byref(file := c_int()), handle)]
        importing = gpu.cuda.cuMemImportFromShareableHandle
        result.append(torch.share(importing, byref(imported := c_uint64()), c_size_t(file.value)))
        gpu.write(map_handles([imported], 4) + MIB, b'sent')
    """
    assert worker.run(sharing) == [1, 1]
    worker.hold(8)
    eventually(lambda: worker.parked() == 8)
    assert worker.evaluate("data.is_intact(), gpu.read(shared.address + MIB, 4)") == (True, b"sent")


def test_memory_meant_for_a_network_card_stays_though_the_driver_objects(site):
    worker = Worker(site).hold(4)
    marking = "gpu.call('cuPointerSetAttribute', byref(c_int(1)), 6, c_uint64(data.address))"
    assert worker.run(f"other = allocate(8); {marking}") == "error 801"
    assert worker.act("park") == parked_all_but(8, 4)
    assert "shares GPU memory" in worker.row()["stays_resident"]


def test_nccl_gets_memory_that_it_can_share(site):
    worker = Worker(site)
    worker.run(f"nccl = {library(site, 'libnccl.so.2')}; allocate(4)")
    assert worker.row()["stays_resident"] is None
    worker.run("at = c_uint64(); nccl.allocate(gpu.cuda.cuMemAlloc_v2, byref(at), c_size_t(4 * MIB))")
    assert worker.run(f"place = at.value; gpu.write(place, b'ring'); {SHARE}") == "ring"
    assert worker.row()["stays_resident"] == "it uses NCCL"


def test_nccl_takes_a_users_buffer_for_plain_memory_and_what_it_registers_stays(site):
    worker = Worker(site, **variant_driver(site, CANNOT_EXPORT)).hold(4)
    worker.run(f"nccl = {library(site, 'libnccl.so.2')}; other = allocate(8); at = c_uint64(data.address)")
    suits_legacy_ipc = """
        nccl.ask(gpu.cuda.cuPointerGetAttribute, byref(told := c_int()), c_size_t(10), at)
        result = told.value, made('cuPointerGetAttribute', 10, at)
    """
    assert worker.run(suits_legacy_ipc) == (1, 0)
    assert worker.evaluate("nccl.ask(gpu.cuda.cuMemGetAddressRange_v2, None, c_size_t(), at)") == 1
    assert worker.act("park") == parked_all_but(8, 4)


@pytest.mark.parametrize("name", ["libnvoptix.so.1", "libnvcuvid.so.1", "libnvidia-encode.so.1"])
def test_a_known_way_round_the_gate_forbids_parking(site, name):
    worker = Worker(site).hold(4)
    # torchvision loads nvJPEG whether or not it is used.
    worker.run(f"{library(site, name)}; {library(site, 'libnvjpeg.so.12')}")
    with pytest.raises(BrokerError, match="video decoding or OptiX"):
        worker.act("park")


@pytest.mark.parametrize("name", ["libnvjpeg.so.13", "libnvjpeg.36e11081.so.12"])
def test_decoding_a_jpeg_leaves_it_parkable_until_a_video_library_is_loaded(site, name):
    worker = Worker(site).hold(4)
    worker.run(f"""
        jpeg, video = {library(site, name)}, {library(site, "libnvcuvid.so.1")}
        allocation = gpu.cuda.cuMemAlloc_v2, byref(c_uint64()), c_size_t(8 * MIB)
        jpeg.ask(gpu.cuda.cuInit, 0)
        jpeg.allocate(*allocation)
    """)
    worker.act("park")
    assert (worker.parked(), worker.row()["stays_resident"]) == (4 + 8, None)
    assert worker.run(f"{library(site, 'libavcodec.so.61')}; result = data.is_intact()") is True
    with pytest.raises(BrokerError, match="video decoding or OptiX"):
        worker.act("park")
