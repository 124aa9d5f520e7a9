import os
import signal

import pytest

from jupyter_gpushare.simulator.machine import SimulatedMachine
from tests.simulator.processes import CARD_MEMORY, CONTEXT_MEMORY, MIB, Processes


def test_memsets_launches_and_copies_change_real_bytes(processes: Processes) -> None:
    assert processes.run("""
        gpu = Gpu()
        first, second = gpu.allocate(16), gpu.allocate(16)
        gpu.write(first, struct.pack("4I", 1, 2, 3, 4))
        must("cuMemsetD8_v2", c_uint64(first), 1, c_size_t(2))
        must("cuMemsetD16Async", c_uint64(first + 4), 300, c_size_t(1), None)
        must("cuMemsetD32_v2", c_uint64(first + 8), 70000, c_size_t(1))
        gpu.add(first, 3, 10)
        must("cuMemcpy", c_uint64(second), c_uint64(first), c_size_t(16))
        report(*struct.unpack("4I", gpu.read(second, 16)))
    """) == [267, 310, 70010, 4]


def test_pageable_memory_is_finished_with_when_an_async_copy_returns(processes: Processes) -> None:
    assert processes.run("""
        gpu = Gpu()
        address, host = c_uint64(gpu.allocate(4)), ctypes.create_string_buffer(b"old", 4)
        gpu.spin(0.05)
        must("cuMemcpyHtoDAsync_v2", address, host, c_size_t(4), None)
        host.value = b"new"
        must("cuMemcpyDtoHAsync_v2", host, address, c_size_t(4), None)
        report(host.value)
    """) == [b"old"]


def test_a_copy_to_pinned_memory_arrives_unasked_and_in_its_turn(processes: Processes) -> None:
    [waited] = processes.run("""
        gpu = Gpu()
        address, pinned = gpu.allocate(4), made("cuMemAllocHost_v2", c_size_t(4))
        gpu.write(address, b"data")
        start = time.monotonic()
        gpu.spin(0.05)
        must("cuMemcpyDtoHAsync_v2", pinned, c_uint64(address), c_size_t(4), None)
        while ctypes.string_at(pinned, 4) != b"data":
            time.sleep(0.001)
        report(time.monotonic() - start)
    """)
    assert waited >= 0.05


def test_a_copy_takes_time_by_its_size(processes: Processes) -> None:
    [seconds] = processes.run("""
        gpu = Gpu()
        address, pinned = gpu.allocate(20_000_000), made("cuMemHostAlloc", c_size_t(20_000_000), 0)
        start = record()
        must("cuMemcpyHtoDAsync_v2", c_uint64(address), pinned, c_size_t(20_000_000), None)
        report(seconds_between(start, record()))
    """)
    assert seconds >= 0.002


def test_bad_addresses_are_refused(processes: Processes) -> None:
    assert processes.run("""
        gpu = Gpu()
        address = gpu.allocate(16)
        report(code_of(gpu.read, address, 17), code_of(gpu.free, address + 4), code_of(gpu.allocate, 0))
        gpu.free(address)
        report(code_of(gpu.write, address, b"x"), code_of(gpu.free, address), code_of(gpu.synchronize))
    """) == [1, 1, 1, 1, 1, 0]


def test_a_launch_that_touches_unmapped_memory_loses_the_context(processes: Processes) -> None:
    assert processes.run("""
        gpu = Gpu()
        address = gpu.allocate(16)
        gpu.free(address)
        gpu.add(address, 4, 1)
        report(code_of(gpu.synchronize), code_of(gpu.allocate, 16), code_of(gpu.spin, 0))
        must("cuDevicePrimaryCtxReset_v2", 0)
        report(code_of(Gpu().synchronize))
    """) == [700, 700, 700, 0]


def test_processes_share_a_cards_memory_until_they_die(processes: Processes) -> None:
    holder = processes.start("Gpu().allocate(600 * MIB); ready(); time.sleep(FOR_EVER)")
    ask = "gpu = Gpu({}); report(free_memory(), code_of(gpu.allocate, 600 * MIB))"
    alone = CARD_MEMORY - CONTEXT_MEMORY
    assert processes.run(ask.format(0)) == [alone - CONTEXT_MEMORY - 600 * MIB, 2]
    assert processes.run(ask.format(1)) == [alone, 0]
    holder.kill()
    holder.wait()
    assert processes.run(ask.format(0)) == [alone, 0]


def test_a_full_card_has_no_room_for_a_context(processes: Processes) -> None:
    processes.start("Gpu().allocate(free_memory()); ready(); time.sleep(FOR_EVER)")
    assert processes.run("report(code_of(Gpu))") == [2]


def test_a_forked_child_does_not_keep_its_dead_parents_memory(processes: Processes) -> None:
    parent = processes.start("""
        Gpu().allocate(600 * MIB)
        if os.fork() == 0:
            signal.alarm(20)
            ready()
            report(os.getpid())
        time.sleep(FOR_EVER)
    """)
    assert parent.stdout
    child = int(parent.stdout.readline())
    parent.kill()
    parent.wait()
    try:
        assert processes.run("Gpu(); report(free_memory())") == [CARD_MEMORY - CONTEXT_MEMORY]
    finally:
        os.kill(child, signal.SIGKILL)


@pytest.mark.parametrize(("left", "later"), [(12 << 20, 719), (32 << 20, 0)])
def test_a_context_that_lacks_room_can_spoil_all_later_ones(
    processes: Processes, left: int, later: int
) -> None:
    assert processes.run(f"""
        gpu = Gpu()
        filling = gpu.allocate(free_memory() - {left})
        def attempt(): report(cuda.cuCtxCreate_v2(byref(c_void_p()), 0, 0))
        attempt()
        gpu.free(filling)
        attempt()
        must("cuDevicePrimaryCtxReset_v2", 0)
        attempt()
    """) == [2, later, later]


def test_a_contexts_stack_follows_its_limit(tmp_path) -> None:
    machine = SimulatedMachine(tmp_path, memory=CARD_MEMORY, stack=32 * MIB)
    with Processes(machine.environment(os.environ)) as processes:
        assert processes.run("""
            gpu = Gpu()
            before = free_memory()
            report(made("cuCtxGetLimit", 0).value, cuda.cuCtxSetLimit(0, c_size_t(0)), free_memory() - before)
            gpu.allocate(before + MIB)
            report(cuda.cuCtxSetLimit(0, c_size_t(256)), made("cuCtxGetLimit", 0).value)
        """) == [256, 0, 32 * MIB, 2, None]


def test_a_stressor_needs_its_buffer_though_no_byte_is_moved(processes):
    program = """
        from jupyter_gpushare.nvidia.loads.card import PTX
        gpu = Gpu()
        stress = made("cuModuleGetFunction", made("cuModuleLoadData", PTX), b"stress_bandwidth")
        buffer = gpu.allocate(2 * MIB)
        for half in (MIB, 2 * MIB):
            gpu.launch((stress, 1, 1, wide(buffer, half, 0, MIB)), None)
            report(code_of(gpu.synchronize))
    """
    assert processes.run(program) == [0, 700]
