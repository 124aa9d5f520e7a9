import os

import pytest

from jupyter_gpushare.model.errors import UsageError
from jupyter_gpushare.simulator.machine import SimulatedMachine
from tests.simulator.processes import Processes, finish


def test_calls_of_a_running_process_fail_as_staged(machine: SimulatedMachine, processes: Processes) -> None:
    program = processes.start("""
        gpu = Gpu()
        address = gpu.allocate(4)
        wait_for_the_test()
        report([code_of(gpu.allocate, 4) for _ in range(5)])
        report([code_of(gpu.add, address, 1, 1) for _ in range(2)], number_at(gpu, address))
        report(cuda.cuMemAllocHost_v2(byref(c_void_p()), c_size_t(4)), code_of(gpu.free, address))
    """)
    machine.fail_calls("cuMemAlloc", after=1, times=2)
    machine.fail_calls("cuLaunchKernel", code=719, pid=program.pid)
    machine.fail_calls("cuMemcpyDtoH", pid=os.getpid())
    machine.fail_calls("cuMemFree")
    machine.fail_calls("cuMemFree", times=0)
    assert finish(program) == [[0, 2, 2, 0, 0], [719, 0], 1, 0, 0]


def test_calls_that_only_pass_on_or_need_no_context_can_fail_too(machine, processes):
    calls = {
        "cuStreamCreateWithPriority": "byref(c_void_p()), 0, 0",
        "cuModuleLoadDataEx": "byref(c_void_p()), b'', 0, None, None",
        "cuDriverGetVersion": "byref(c_void_p())",
        "cuGetProcAddress": "b'cuInit', byref(c_void_p()), 12000, c_uint64()",
    }
    made = ", ".join(f"cuda.{name}({arguments})" for name, arguments in calls.items())
    program = processes.start(f"gpu = Gpu(); wait_for_the_test(); report({made})")
    for name in calls:
        machine.fail_calls(name, code=999)
    assert finish(program) == [999] * len(calls)


@pytest.mark.parametrize("name", ["cuMemCreat", "cuMemAlloc_v2"])
def test_a_name_that_would_never_match_is_refused(machine: SimulatedMachine, name: str) -> None:
    with pytest.raises(UsageError, match="no entry point"):
        machine.fail_calls(name)
