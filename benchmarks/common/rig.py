"""The rig as the benchmarks set it up, and proof that a kernel has the gate or lacks it."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from pathlib import Path

from jupyter_gpushare.model.errors import SetupError
from jupyter_gpushare.rig.kernels import Rig
from jupyter_gpushare.rig.notebook import Notebook

ROOT = Path(__file__).parents[2]
ATTACH = "%load_ext jupyter_gpushare\n%gpushare attach"
KEEP_GATE_OUT = "import ctypes\nctypes.CDLL('libcuda.so.1')"
HAS_GATE = """
import pathlib
"jupyter_gpushare/gate/" in pathlib.Path("/proc/self/maps").read_text()
"""


class BenchmarkRig(Rig):
    """Its kernels can import `benchmarks`. With `gpu_uuid` they see that card alone."""

    def __init__(self, gpu_uuid: str | None = None) -> None:
        # The first changes how ipykernel captures output.
        super().__init__(("PYTEST_CURRENT_TEST",))
        self.env |= {
            # Ahead of the settings in a virtual environment.
            "JUPYTER_CONFIG_PATH": str(self.config),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), self.env.get("PYTHONPATH")])),
            # A library that asks torch about the GPU while it is imported must not start CUDA.
            "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        }
        if gpu_uuid:
            self.env["CUDA_VISIBLE_DEVICES"] = gpu_uuid

    def fill(self, gpu_uuid: str, room: int, least: int = 0) -> int:
        """Starts a process that holds all of the card's free memory but `room`, and gives its ID."""
        command = [sys.executable, "-m", "benchmarks.common.filler", str(room), str(least)]
        env, pipe = self.env | {"CUDA_VISIBLE_DEVICES": gpu_uuid}, subprocess.PIPE
        filler = self.enter_context(subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True))
        if not (filler.stdout and filler.stdout.readline()):
            raise SetupError("The card could not be filled.")
        return filler.pid


def without_colours(traceback: str) -> str:
    return re.sub(r"\x1b\[[0-9;]*m", "", traceback)


def check_gate(kernel: Notebook, is_wanted: bool) -> None:
    if kernel.evaluate(HAS_GATE) != is_wanted:
        raise SetupError(
            "A kernel started without the gate. Run `jupyter gpushare doctor`."
            if is_wanted
            else "The gate is loaded in every kernel. Run `jupyter gpushare disable` first."
        )
