import os
import signal
import struct
from pathlib import Path

import pytest

from jupyter_gpushare.simulator.machine import SimulatedMachine
from jupyter_gpushare.simulator.state_file import FIRST_CARD, MACHINE_VARIABLE
from tests.simulator.processes import Processes

SLICE = 0.002
SATURATE = "Gpu().spin(FOR_EVER); ready(); time.sleep(FOR_EVER)"

# The first launch keeps the stream busy while the rest is queued, so the host's speed does not count.
MEASURE_SLOWDOWN = """
    gpu = Gpu({ordinal})
    gpu.spin(0.2)
    start = record()
    gpu.spin(0.1)
    report(seconds_between(start, record()) / 0.1)
"""


def slowdown(processes: Processes, ordinal: int = 0) -> float:
    return float(processes.run(MEASURE_SLOWDOWN.format(ordinal=ordinal))[0])


def test_saturating_processes_share_a_card_equally(processes: Processes) -> None:
    processes.start(SATURATE)
    assert slowdown(processes) == pytest.approx(2, rel=0.1)
    processes.start(SATURATE)
    assert slowdown(processes) == pytest.approx(3, rel=0.1)


def test_an_idle_process_or_another_card_costs_nothing(processes: Processes) -> None:
    processes.start(SATURATE)
    processes.start("gpu = Gpu(1); gpu.spin(0.001); gpu.synchronize(); ready(); time.sleep(FOR_EVER)")
    assert slowdown(processes, ordinal=1) == pytest.approx(1, rel=0.1)


def test_each_wait_beside_a_saturating_process_costs_a_slice(processes: Processes) -> None:
    processes.start(SATURATE)
    [seconds] = processes.run("""
        gpu = Gpu()
        start = time.monotonic()
        for _ in range(50):
            gpu.spin(50e-6)
            gpu.synchronize()
        report(time.monotonic() - start)
    """)
    assert seconds >= 49 * SLICE


def test_a_killed_process_loses_its_work(processes: Processes) -> None:
    neighbour = processes.start(SATURATE)
    neighbour.kill()
    neighbour.wait()
    assert slowdown(processes) == pytest.approx(1, rel=0.1)


def test_a_stopped_process_takes_no_more_than_its_turn(processes: Processes) -> None:
    neighbour = processes.start("""
        Gpu().spin(FOR_EVER)
        ready()
        while True:
            cuda.cuStreamQuery(None)
    """)
    neighbour.send_signal(signal.SIGSTOP)
    assert slowdown(processes) == pytest.approx(2, rel=0.1)


def test_a_card_lock_that_is_never_released_is_taken_away(
    machine: SimulatedMachine, processes: Processes
) -> None:
    # A card begins with the ticket of its lock's holder.
    with Path(machine.environment(os.environ)[MACHINE_VARIABLE]).open("r+b") as state:
        state.seek(FIRST_CARD)
        state.write(struct.pack("Q", 1 << 60))
    [waited] = processes.run("start = time.monotonic(); Gpu(); report(time.monotonic() - start)")
    assert waited >= 0.25
