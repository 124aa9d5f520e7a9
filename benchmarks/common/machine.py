"""Describes the hardware and the software that a run measures."""

from __future__ import annotations

import os
import platform
from collections.abc import Sequence
from importlib import metadata

import pynvml

import jupyter_gpushare
from jupyter_gpushare.model.errors import SetupError, UsageError

FRAMEWORKS = ("torch", "torchvision", "transformers")


def find_gpu(index: int) -> tuple[str, dict[str, str]]:
    """The UUID of the GPU that `nvidia-smi` numbers `index`, and its description."""
    try:
        pynvml.nvmlInit()
        try:
            return _read_gpu(index)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise SetupError(f"This benchmark needs an NVIDIA GPU and its driver. NVML says: {error}.") from error


def _read_gpu(index: int) -> tuple[str, dict[str, str]]:
    if not 0 <= index < pynvml.nvmlDeviceGetCount():
        raise UsageError(f"There is no GPU {index}. `nvidia-smi -L` lists them.")
    device = pynvml.nvmlDeviceGetHandleByIndex(index)
    memory = pynvml.nvmlDeviceGetMemoryInfo(device)
    return pynvml.nvmlDeviceGetUUID(device), {
        "GPU": pynvml.nvmlDeviceGetName(device),
        "GPU memory": f"{memory.total / 2**30:.0f} GiB",
        "other processes on it": str(len(pynvml.nvmlDeviceGetComputeRunningProcesses(device))),
        "driver": pynvml.nvmlSystemGetDriverVersion(),
    }


def describe_host(stand_ins: bool = False, frameworks: Sequence[str] = FRAMEWORKS) -> dict[str, str]:
    try:
        versions = {
            name: metadata.version(name) for name in (*(() if stand_ins else frameworks), "ipykernel")
        }
    except metadata.PackageNotFoundError as error:
        raise SetupError(f"{error}. Run `pip install {' '.join(FRAMEWORKS)}`.") from error
    return {
        "CPU cores": str(len(os.sched_getaffinity(0))),
        "Linux": platform.release(),
        "Python": platform.python_version(),
        **versions,
        **({"workloads": "stand-ins"} if stand_ins else {}),
        "jupyter-gpushare": jupyter_gpushare.__version__,
    }
