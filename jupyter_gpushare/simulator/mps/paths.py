"""Where a simulated daemon's files lie. The usual places are moved below the machine's folder."""

import os
from pathlib import Path

CONTROL_PROGRAM = "nvidia-cuda-mps-control"
SERVER_PROGRAM = "nvidia-cuda-mps-server"
PID_FILE = f"{CONTROL_PROGRAM}.pid"
ROOT_VARIABLE = "JUPYTER_GPUSHARE_MPS_ROOT"
PIPE_VARIABLE = "CUDA_MPS_PIPE_DIRECTORY"


def machine_folder() -> Path:
    return Path(os.environ[ROOT_VARIABLE])


def pipe_folder() -> Path:
    return Path(os.environ.get(PIPE_VARIABLE, machine_folder() / "tmp/nvidia-mps"))


def log_folder() -> Path:
    return Path(os.environ.get("CUDA_MPS_LOG_DIRECTORY", machine_folder() / "var/log/nvidia-mps"))


def register_folder(machine: Path) -> Path:
    """Each daemon keeps a file here locked, which is named by its PID."""
    return machine / "daemons"
