import os
from pathlib import Path
from typing import Any

import pytest

from jupyter_gpushare.model.errors import SetupError, UsageError
from jupyter_gpushare.simulator.machine import SimulatedMachine
from jupyter_gpushare.simulator.mps.paths import ROOT_VARIABLE
from jupyter_gpushare.simulator.state_file import MACHINE_VARIABLE
from tests.simulator.processes import Processes


def test_the_environment_hides_the_hosts_gpus(machine: SimulatedMachine, tmp_path: Path) -> None:
    host = {"CUDA_VISIBLE_DEVICES": "3", "CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_MPS_PIPE_DIRECTORY": "/p"}
    environment = machine.environment({**host, "CUDA_HOME": "/cuda", "LD_LIBRARY_PATH": "/other"})
    assert set(environment) == {"CUDA_HOME", "LD_LIBRARY_PATH", "PATH", MACHINE_VARIABLE, ROOT_VARIABLE}
    assert environment[ROOT_VARIABLE] == str(tmp_path)
    assert environment["LD_LIBRARY_PATH"] == f"{tmp_path}/lib:/other"


def test_the_library_path_never_gains_the_working_folder(machine: SimulatedMachine, tmp_path: Path) -> None:
    assert machine.environment({"LD_LIBRARY_PATH": ""})["LD_LIBRARY_PATH"] == f"{tmp_path}/lib"


def test_a_new_machine_in_the_same_folder_has_new_gpus(machine: SimulatedMachine, tmp_path: Path) -> None:
    second = SimulatedMachine(tmp_path, gpus=2)
    assert not set(second.uuids) & set(machine.uuids)
    with Processes(second.environment(os.environ)) as processes:
        assert processes.run("report(visible_uuids())") == [second.uuids]


@pytest.mark.parametrize(
    "options",
    [
        {"gpus": -1},
        {"gpus": 17},
        {"memory": 1024},
        {"memory": 1 << 70},
        {"memory": 2e9},
        {"gpus": 2, "cuda_order": [0]},
        {"gpus": 2, "cuda_order": [1, 1]},
        {"driver": "new"},
        {"driver": "390.48"},
        {"capability": (8, 10)},
        {"capability": 8.6},
    ],
)
def test_impossible_hardware_is_refused(tmp_path: Path, options: dict[str, Any]) -> None:
    with pytest.raises(UsageError):
        SimulatedMachine(tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_an_unusable_folder_is_named(tmp_path: Path) -> None:
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="file"):
        SimulatedMachine(tmp_path / "file")
    with pytest.raises(UsageError, match="a:b"):
        SimulatedMachine(tmp_path / "a:b")


def test_a_foreign_state_file_is_left_alone(processes: Processes, tmp_path: Path) -> None:
    foreign = tmp_path / "notes"
    foreign.write_text("x" * 1000)
    assert processes.run("report(cuda.cuInit(0))", **{MACHINE_VARIABLE: str(foreign)}) == [100]
    assert foreign.read_text() == "x" * 1000
