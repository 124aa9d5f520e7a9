"""What NVIDIA's header allows a driver to do, or users have seen one do, and the simulator does not."""

import pytest

from jupyter_gpushare.model.errors import BrokerError
from tests.broker.kernels.test_making_room import outsider
from tests.gate.memory.variant import variant_driver, without_newer_calls
from tests.gate.memory.worker import OUT_OF_MEMORY, Worker, card, parked_all_but

FAILS_LATE_FOR_RDMA = """
enum { RDMA_FLAG_AT = 25 };
static int last_was_for_rdma;
int failures;
int cuMemCreate(word handle, word size, const char *properties, word flags) {
  last_was_for_rdma = properties[RDMA_FLAG_AT];
  return SIMULATED(cuMemCreate)(handle, size, (word)properties, flags);
}
int cuMemSetAccess(word a, word b, word c, word d) {
  failures += last_was_for_rdma;
  return last_was_for_rdma ? 999 : SIMULATED(cuMemSetAccess)(a, b, c, d);
}
"""
WAITS_TO_GRANT_ACCESS = """
int grants;
int cuMemSetAccess(word a, word b, word c, word d) {
  grants++;
  int waited = SIMULATED(cuCtxSynchronize)(0, 0, 0, 0);
  return waited ? waited : SIMULATED(cuMemSetAccess)(a, b, c, d);
}
"""
# In the simulator, a query of any stream is unsafe beside a capture.
MEASURES_UNSAFELY = """
int cuMemGetInfo_v2(word available, word total) {
  (void)SIMULATED(cuStreamQuery)(0, 0, 0, 0);
  return SIMULATED(cuMemGetInfo_v2)(available, total, 0, 0);
}
"""
NEWER_CALLS = """
int cuStreamBeginRecaptureToGraph(word stream, word mode) {
  return SIMULATED(cuStreamBeginCapture_v2)(stream, mode, 0, 0);
}
int cuMemcpyWithAttributesAsync(word to, word from, word size, word attributes, word stream) {
  return SIMULATED(cuMemcpyAsync)(to, from, size, stream);
}
int cuLogicalEndpointBindMem(int endpoint, int device, word at, word handle) {
  word properties[4];
  return SIMULATED(cuMemGetAllocationPropertiesFromHandle)((word)properties, handle, 0, 0);
}
int cuLogicalEndpointBindAddr(void) { return 0; }
int cuMulticastBindAddr_v2(void) { return 0; }
int cuMemBatchDecompressAsync(void) { return 1; }
int cuGreenCtxDestroy(void) { return 0; }
"""


def test_a_driver_that_fails_rdma_memory_is_asked_once_and_can_still_park(site):
    worker = Worker(site, **variant_driver(site, FAILS_LATE_FOR_RDMA)).hold(8)
    assert worker.run("second = Data(4); result = c_int.in_dll(gpu.cuda, 'failures').value") == 1
    assert worker.act("park").startswith("Parked 12 MiB")
    assert worker.evaluate("data.is_intact() and second.is_intact()") is True


@pytest.mark.parametrize("granting", ["allocate(4)", "map_handles([create(4)], 4)"])
def test_a_grant_that_waits_for_the_gpu_holds_up_no_other_thread(site, granting):
    worker = Worker(site, **variant_driver(site, WAITS_TO_GRANT_ACCESS)).hold(4)
    worker.submit(f"""
        block_stream_until_go(gpu.stream(True))
        thread = in_thread(lambda: {granting})
        while c_int.in_dll(gpu.cuda, 'grants').value < 2: sleep(0.01)
        result = made('cuPointerGetAttribute', 1, c_uint64(data.address)) == gpu.context.value
        open('go', 'w').close()
        thread.join()
    """)
    assert worker.result() is True


def test_asking_for_room_spoils_no_capture(make_site):
    site = make_site(memory=card(100, contexts=2))
    worker = Worker(site, **variant_driver(site, MEASURES_UNSAFELY)).hold(4)
    outsider(site, 60)
    begin = "stream = gpu.stream(True); gpu.call('cuStreamBeginCapture_v2', stream, 0)"
    assert worker.run(f"{begin}; create(60)") == OUT_OF_MEMORY
    assert worker.run("gpu.call('cuStreamEndCapture', stream, byref(c_void_p()))") is None


def test_a_capture_begun_by_a_newer_call_is_left_alone(site):
    worker = Worker(site, **variant_driver(site, NEWER_CALLS)).hold(4)
    worker.run("spare, stream = allocate(4), gpu.stream(True)")
    worker.run("gpu.call('cuStreamBeginRecaptureToGraph', stream, 2, None, None, None); gpu.free(spare)")
    with pytest.raises(BrokerError, match="capturing a CUDA graph"):
        worker.act("park")
    assert worker.run("gpu.call('cuStreamEndCapture', stream, byref(c_void_p()))") is None


def test_a_newer_copy_wakes_its_memory(site):
    worker = Worker(site, **variant_driver(site, NEWER_CALLS)).hold(4)
    worker.act("park")
    ends = "c_uint64(data.address + MIB), c_uint64(data.address)"
    assert worker.run(f"gpu.call('cuMemcpyWithAttributesAsync', {ends}, c_size_t(4), None, None)") is None
    assert worker.evaluate("gpu.read(data.address + MIB, 4) == gpu.read(data.address, 4)") is True


def test_memory_bound_to_an_endpoint_or_a_multicast_group_stays(site):
    worker = Worker(site, **variant_driver(site, NEWER_CALLS)).hold(16)
    binding = """
        none, size = c_uint64(), c_uint64(2 * MIB)
        map_handles([handle := create(2)], 2)
        gpu.call('cuLogicalEndpointBindMem', 0, 0, none, handle, none, size, none)
        gpu.call('cuLogicalEndpointBindAddr', 0, 0, none, c_uint64(allocate(2)), size, none)
        gpu.call('cuMulticastBindAddr_v2', none, 0, none, c_uint64(allocate(2)), size, none)
    """
    assert worker.run(binding) is None
    assert worker.act("park") == parked_all_but(16, 6)


def test_memory_keeps_its_primary_context_when_a_green_one_ends(site):
    worker = Worker(site, **variant_driver(site, NEWER_CALLS)).hold(4)
    assert worker.run("gpu.call('cuGreenCtxDestroy', None)") is None
    assert worker.evaluate("made('cuPointerGetAttribute', 1, c_uint64(data.address)) == gpu.context.value")


def test_a_refused_decompression_names_the_option_if_that_would_help(site):
    worker = Worker(site, **variant_driver(site, NEWER_CALLS)).hold(4)
    for target, refusals in [("allocate(1)", 0), ("data.address", 1)]:
        jobs = f"struct.pack('64x5Q24x', 1, 1, 0, 0, {target})"
        call = f"gpu.call('cuMemBatchDecompressAsync', {jobs}, c_size_t(2), 0, None, None)"
        assert worker.run(call) == "error 1"
        assert worker.evaluate("this_process.gate.sharing_refusals()") == refusals
    assert "cannot decompress" in worker.evaluate("this_process.gate.last_refusal()")


@pytest.mark.parametrize(("driver", "has_waits"), [("470.57", False), ("535.54", True), ("550.54", True)])
def test_an_old_driver_is_capped_paused_and_parked_without_the_newer_calls(make_site, driver, has_waits):
    site = make_site(driver=driver, settings={"floor_percent": 0})
    old = without_newer_calls(site)
    low, high = Worker(site, "--memory 100M", **old).hold(16), Worker(site, "--priority high", **old).hold(4)
    assert low.evaluate("hasattr(gpu.cuda, 'cuCtxSynchronize_v2')") is False
    assert low.evaluate("hasattr(gpu.cuda, 'cuStreamWaitValue32_v2')") is has_waits
    assert low.run("allocate(200)") == OUT_OF_MEMORY

    low.submit("""
        from jupyter_gpushare.simulator.graphs import capture
        with capture(gpu, stream := gpu.stream(True)) as graph:
            for _ in range(10): gpu.spin(0.001, stream)
        replay = graph.instantiate()
        while not os.path.exists('stop'): replay.launch(stream); gpu.spin(0.001, stream); gpu.synchronize()
    """)
    site.await_state(low, "running")
    high.submit("while not os.path.exists('stop'): gpu.spin(0.002)")
    site.await_state(low, "yielding")
    (site.work / "stop").touch()
    assert (low.result(), high.result()) == (None, None)

    assert low.act("park").startswith("Parked 16 MiB")
    assert low.evaluate("data.is_intact()") is True
