import signal
from collections.abc import Callable

from tests.simulator.host import IDLE_CLIENT, WITH_NVML, Host, kill
from tests.simulator.processes import Processes, finish

RUNNING, LOCKED, CHECKPOINTED = range(3)


def test_another_process_takes_all_memory_off_the_cards_and_back(processes: Processes) -> None:
    target = processes.start("""
        Gpu(1).allocate(600 * MIB)
        gpu = Gpu(0)
        plain, remapped, vacant = gpu.allocate(4), mapped(GRANULE), reserve(GRANULE)
        gpu.spin(0.2)
        gpu.add(plain, 1, 5)
        gpu.add(remapped, 1, 6)
        wait_for_the_test()
        report(number_at(gpu, plain), number_at(gpu, remapped), map_at(vacant, GRANULE, create(GRANULE)))
    """)
    assert processes.run(f"""
        {WITH_NVML}
        pid, cards = {target.pid}, [card, nvmlDeviceGetHandleByIndex(1)]
        def listed():
            lists = map(nvmlDeviceGetComputeRunningProcesses, cards)
            return [one.usedGpuMemory // MIB for each in lists for one in each if one.pid == pid]

        report(checkpoint_steps(pid, "Lock"), listed())
        report(checkpoint_steps(pid, "Checkpoint"), listed())
        report(checkpoint_steps(pid, "Restore", "Unlock"), listed())
    """) == [[0], [66, 664], [0], [], [0, 0], [66, 664]]
    assert finish(target) == [5, 6, 0]


def test_a_restore_that_lacked_room_cannot_be_repeated(processes: Processes) -> None:
    target = processes.start("Gpu(0), Gpu(1).allocate(600 * MIB); wait_for_the_test()")
    assert processes.run(f"""
        {WITH_NVML}
        pid, gpu = {target.pid}, Gpu(1)
        checkpoint_steps(pid, "Lock", "Checkpoint")
        obstacle = gpu.allocate(600 * MIB)
        report(checkpoint_steps(pid, "Restore"), checkpoint_state(pid))
        cards = map(nvmlDeviceGetComputeRunningProcesses, [card, nvmlDeviceGetHandleByIndex(1)])
        report(pid in [one.pid for each in cards for one in each])
        gpu.free(obstacle)
        report(checkpoint_steps(pid, "Restore"))
    """) == [[2], CHECKPOINTED, False, [304]]


def test_a_wait_for_the_context_crashes_a_checkpointed_process(processes: Processes) -> None:
    target = processes.start("""
        gpu = Gpu()
        wait_for_the_test()
        checkpoint_steps(os.getpid(), "Lock", "Checkpoint")
        gpu.synchronize()
    """)
    target.communicate()
    assert target.returncode == -signal.SIGSEGV


def test_steps_are_taken_in_order(processes: Processes) -> None:
    assert processes.run("""
        Gpu()
        for steps in (
            ["Checkpoint", "Restore", "Unlock"],
            ["Lock", "Lock", "Restore"],
            ["Checkpoint", "Checkpoint", "Lock", "Unlock"],
            ["Restore"],
        ):
            report((checkpoint_steps(os.getpid(), *steps), checkpoint_state(os.getpid())))
        report(checkpoint_steps(os.getppid(), "Lock"))
    """) == [
        ([401, 401, 401], RUNNING),
        ([0, 401, 401], LOCKED),
        ([0, 401, 401, 401], CHECKPOINTED),
        ([0], LOCKED),
        [3],
    ]


def test_calls_block_through_signals_until_the_unlock(processes: Processes) -> None:
    assert processes.run("""
        gpu, order = Gpu(), []
        signal.signal(signal.SIGUSR1, lambda *_: None)
        must_succeed(*checkpoint_steps(os.getpid(), "Lock"))
        caller = threading.Thread(target=lambda: order.append(code_of(gpu.make_current)))
        caller.start()
        for _ in range(3):
            time.sleep(0.05)
            signal.pthread_kill(caller.ident, signal.SIGUSR1)
        order.append("unlock")
        must_succeed(*checkpoint_steps(os.getpid(), "Unlock"))
        caller.join()
        report(order)
    """) == [["unlock", 0]]


def test_a_lock_that_times_out_or_is_killed_leaves_the_process_running(processes: Processes) -> None:
    target = processes.start("""
        gpu = Gpu()
        gpu.spin(FOR_EVER)
        ready()
        report(cuda.cuCheckpointProcessLock(os.getpid(), struct.pack("I60x", 20)), code_of(gpu.allocate, 4))
        sys.stdin.readline()
        report(code_of(gpu.allocate, 4))
    """)
    assert target.stdout
    assert [target.stdout.readline() for _ in range(2)] == ["600\n", "0\n"]
    locker = processes.start(f"""
        must("cuInit", 0)
        threading.Thread(target=checkpoint_steps, args=({target.pid}, "Lock")).start()
        time.sleep(0.1)
        ready()
    """)
    kill(locker)
    assert finish(target) == [0]


def test_managed_and_shared_memory_rule_a_checkpoint_out(processes: Processes) -> None:
    refused = [0, 801, 401, 0]
    assert processes.run("""
        gpu = Gpu()
        attempt = lambda: report(checkpoint_steps(os.getpid(), "Lock", "Checkpoint", "Restore", "Unlock"))
        managed = made("cuMemAllocManaged", c_size_t(4), 1).value
        attempt()
        gpu.free(managed)
        shared = gpu.allocate(4)
        must("cuIpcGetMemHandle", ctypes.create_string_buffer(64), c_uint64(shared))
        attempt()
        gpu.free(shared)
        exported = create(GRANULE, exportable=True)
        made("cuMemExportToShareableHandle", *wide(exported, 1, 0))
        attempt()
        must("cuMemRelease", c_uint64(exported))
        attempt()
    """) == [refused, refused, refused, [0, 0, 0, 0]]


def test_an_mps_client_is_refused(host: Host) -> None:
    host.machine.start_mps(host.pipe)
    client = host.processes.start(IDLE_CLIENT)
    program = f"report(checkpoint_steps({client.pid}, 'Lock'))"
    assert host.processes.run(program, CUDA_MPS_PIPE_DIRECTORY=str(host.folder)) == [[801]]


def test_an_old_driver_cannot_checkpoint(make_host: Callable[..., Host]) -> None:
    assert make_host(driver="565.57").processes.run("""
        report(checkpoint_steps(os.getpid(), "Lock"))
        report(cuda.cuGetProcAddress(b"cuCheckpointProcessLock", byref(c_void_p()), 12070, c_uint64(0)))
    """) == [[801], 500]


def test_a_restore_can_be_made_to_fail(host: Host) -> None:
    host.machine.fail_calls("cuCheckpointProcessRestore", code=304)
    program = "report(checkpoint_steps(os.getpid(), 'Lock', 'Checkpoint', 'Restore', 'Restore'))"
    assert host.processes.run(program) == [[0, 0, 304, 0]]
