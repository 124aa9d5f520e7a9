"""The card, the host and the software that a run has, and the workloads that can run on them."""

from __future__ import annotations

import importlib.util
import os
import platform
import re
import runpy
from collections.abc import Sequence
from contextlib import closing
from importlib import metadata
from pathlib import Path

import psutil

import jupyter_gpushare
from benchmarks.common.sizes import GRANULE, MIB
from jupyter_gpushare.model.errors import SetupError, UsageError
from jupyter_gpushare.model.values.sizes import format_size
from jupyter_gpushare.nvidia.nvml import Gauges, read_once

FRAMEWORKS = ("torch", "torchvision", "transformers")
SIMULATED_SIZE = 32 * MIB
HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")


def find_gpu(index: int) -> tuple[str, dict[str, str]]:
    """The UUID of the GPU that `nvidia-smi` numbers `index`, and its description."""
    reading = read_once()
    gpu = next((gpu for gpu in reading.gpus if gpu.index == index), None)
    if gpu is None and reading.problems:
        raise SetupError(f"This benchmark needs an NVIDIA GPU and its driver. {reading.problems[0]}")
    if gpu is None:
        raise UsageError(f"There is no GPU {index}. `nvidia-smi -L` lists them.")
    with closing(Gauges(gpu.uuid)) as gauges:
        driver = gauges.driver_version()
    return gpu.uuid, {
        "GPU": gpu.name,
        "GPU memory": f"{gpu.memory_total / 2**30:.0f} GiB" if gpu.memory_total else "n/a",
        "other processes on it": "n/a" if gpu.uuid in reading.unlisted else str(len(gpu.outsiders)),
        "driver": driver or "n/a",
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


class Machine:
    def __init__(self, gpu_index: int) -> None:
        self.gpu_uuid, gpu = find_gpu(gpu_index)
        self.is_simulated = "simulated" in gpu["GPU"].lower()
        torch = None if self.is_simulated else _torch_with_cuda()
        self.workloads = "on_torch" if torch else "on_driver"
        self.description = {
            **gpu,
            "CPU cores": str(len(os.sched_getaffinity(0))),
            "host RAM": format_size(psutil.virtual_memory().total),
            "transparent huge pages": _huge_pages(),
            "Linux": platform.release(),
            "Python": platform.python_version(),
            "workloads": f"PyTorch {torch}" if torch else "driver calls",
            "jupyter-gpushare": jupyter_gpushare.__version__,
        }

    def gpu_memory(self) -> tuple[int, int]:
        """Free and total, by NVML."""
        for gpu in read_once().gpus:
            if gpu.uuid == self.gpu_uuid and gpu.memory_free is not None and gpu.memory_total:
                return gpu.memory_free, gpu.memory_total
        raise SetupError("NVML does not say how much of this GPU's memory is free.")

    def fitted(self, *limits: int) -> int:
        """The largest size of data within all the limits."""
        size = min(*limits, SIMULATED_SIZE) if self.is_simulated else min(limits)
        if size < GRANULE:
            raise SetupError("Too little GPU memory or host RAM is free.")
        return size // GRANULE * GRANULE


def _torch_with_cuda() -> str | None:
    """Its version. Importing it would take seconds."""
    found = importlib.util.find_spec("torch")
    if found is None or found.origin is None:
        return None
    build = runpy.run_path(str(Path(found.origin).with_name("version.py")))
    return str(build["__version__"]) if build["cuda"] else None


def _huge_pages() -> str:
    """Without them, fresh host memory is much slower to fill."""
    chosen = re.search(r"\[(\w+)]", HUGE_PAGES.read_text()) if HUGE_PAGES.exists() else None
    return chosen[1] if chosen else "unknown"
