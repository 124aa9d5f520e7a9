import textwrap
from typing import Any

from jupyter_gpushare.simulator.machine import SimulatedMachine
from jupyter_gpushare.simulator.state_file import MACHINE_VARIABLE
from tests.simulator.processes import CARD_MEMORY, CONTEXT_MEMORY, MIB, Processes

START = """
from pynvml import *

def error_of(action, *arguments):
    try:
        action(*arguments)
    except NVMLError as error:
        return str(error)
"""


def with_nvml(processes: Processes, code: str, **variables: str) -> list[Any]:
    opening = "nvmlInit(); cards = [nvmlDeviceGetHandleByIndex(i) for i in range(nvmlDeviceGetCount())]\n"
    return processes.run(START + opening + textwrap.dedent(code), **variables)


def test_every_gpu_is_listed_whatever_cuda_may_see(machine: SimulatedMachine, processes: Processes) -> None:
    program = "report(*[(nvmlDeviceGetName(card), nvmlDeviceGetUUID(card)) for card in cards])"
    listed = with_nvml(processes, program, CUDA_VISIBLE_DEVICES="")
    assert listed == [("Simulated GPU", uuid) for uuid in machine.uuids]


def test_nvml_and_the_driver_agree(processes: Processes) -> None:
    program = """
        card = nvmlDeviceGetHandleByUUID(Gpu(2).uuid)
        report(nvmlDeviceGetIndex(card))
        report(made("cuDeviceGetByPCIBusId", nvmlDeviceGetPciInfo(card).busId.encode()).value)
        report(nvmlSystemGetCudaDriverVersion(), made("cuDriverGetVersion").value)
        report(nvmlSystemGetDriverVersion())
        report(nvmlDeviceGetCudaComputeCapability(card), nvmlDeviceGetComputeMode(card))
    """
    assert with_nvml(processes, program) == [2, 2, 13000, 13000, "580.00", (8, 0), 0]


def test_memory_is_listed_by_process_until_it_dies(processes: Processes) -> None:
    holder = processes.start("""
        Gpu(1).allocate(100 * MIB)
        made("cuCtxCreate_v2", 0, 1)
        ready()
        time.sleep(FOR_EVER)
    """)
    program = """
        old, new = nvmlDeviceGetMemoryInfo(cards[1]), nvmlDeviceGetMemoryInfo(cards[1], nvmlMemory_v2)
        report(old.used, new.used, old.free + old.used)
        report([(one.pid, one.usedGpuMemory) for one in nvmlDeviceGetComputeRunningProcesses(cards[1])])
        report(nvmlDeviceGetGraphicsRunningProcesses(cards[1]))
        report(nvmlDeviceGetMPSComputeRunningProcesses(cards[1]))
    """
    held = 100 * MIB + 2 * CONTEXT_MEMORY
    assert with_nvml(processes, program) == [held, held, CARD_MEMORY, [(holder.pid, held)], [], []]
    holder.kill()
    holder.wait()
    assert with_nvml(processes, program) == [0, 0, CARD_MEMORY, [], [], []]


def test_a_process_sees_its_own_memory(processes: Processes) -> None:
    program = (
        "Gpu(); report([one.pid for one in nvmlDeviceGetComputeRunningProcesses(cards[0])], os.getpid())"
    )
    listed, own = with_nvml(processes, program)
    assert listed == [own]


def test_utilisation_goes_to_the_busy_card_and_process(processes: Processes) -> None:
    busy = processes.start("Gpu(0).spin(FOR_EVER); Gpu(1); ready(); time.sleep(FOR_EVER)")
    program = """
        time.sleep(0.1)
        since = time.time_ns() // 1000
        time.sleep(0.2)
        report([nvmlDeviceGetUtilizationRates(card).gpu for card in cards])
        report([(one.pid, one.smUtil) for one in nvmlDeviceGetProcessUtilization(cards[0], since)])
        report(error_of(nvmlDeviceGetProcessUtilization, cards[1], 0))
    """
    assert with_nvml(processes, program) == [[100, 0, 0], [(busy.pid, 100)], "Not Found"]


def test_bad_requests_are_refused(processes: Processes) -> None:
    program = """
        report(error_of(nvmlDeviceGetHandleByIndex, 3), error_of(nvmlDeviceGetHandleByUUID, "GPU-0"))
        nvmlShutdown()
        report(error_of(nvmlDeviceGetCount))
    """
    assert with_nvml(processes, program) == ["Invalid Argument", "Not Found", "Uninitialized"]


def test_without_its_machine_there_is_no_driver(processes: Processes) -> None:
    program = START + "report(error_of(nvmlInit))"
    assert processes.run(program, **{MACHINE_VARIABLE: ""}) == ["Driver Not Loaded"]
