"""Run notebooks/profiling.ipynb. Then give PyTorch workloads their verdicts, and check predictions for them.

ResNet-50 inference and GPT-2 generation leave the GPU idle at times, and a loop of products does not. The
notebook, its figure and its results are saved beside the raw samples. Needs nbclient, matplotlib, and what
benchmarks.interference does. --mps does not apply to the notebook.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from functools import partial
from typing import Any

import msgspec
import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

from benchmarks import prediction
from benchmarks.common import profiles
from benchmarks.common.command import clean_up_on_signals, exit_status
from benchmarks.common.rig import ROOT
from benchmarks.interference.workloads import EXPLORE, GENERATE, INFER, MATMUL
from jupyter_gpushare.profiling.records import Recording
from jupyter_gpushare.profiling.report.result import Profile

CELL_SECONDS = 90


def run_notebook(options: argparse.Namespace, log: profiles.Log, env: dict[str, str]) -> None:
    """A cell that fails is counted, and the rest go on."""
    notebook = nbformat.read(ROOT / "notebooks/profiling.ipynb", as_version=4)

    def show(cell: Any, **_: object) -> None:
        texts = (
            "\n".join(each.get("traceback", ())) or each.get("text") or each.get("data", {}).get("text/plain")
            for each in cell.outputs
        )
        log.say("\n".join([f"cell {cell.id}", *filter(None, texts)]))
        for error in (each for each in cell.outputs if each.output_type == "error"):
            log.fail(f"The notebook's cell {cell.id} failed: {error.ename}: {error.evalue}")
        nbformat.write(notebook, options.json.with_suffix(".ipynb"))

    with tempfile.TemporaryDirectory() as sockets:
        # With no folders to search, "python3" can only mean this interpreter.
        specs = KernelSpecManager(kernel_dirs=[])
        manager = AsyncKernelManager(kernel_spec_manager=specs, transport="ipc", ip=f"{sockets}/kernel")
        client = NotebookClient(
            notebook, km=manager, timeout=CELL_SECONDS, allow_errors=True, on_cell_executed=show
        )
        client.execute(env=env, cwd=options.json.parent, cleanup_kc=True)
    # nbclient has put the default handlers back.
    clean_up_on_signals()


def measure(options: argparse.Namespace, log: profiles.Log) -> None:
    front, back = [EXPLORE, INFER, GENERATE], [MATMUL]
    if options.stand_ins:
        front, back = prediction.STAND_IN_FOREGROUNDS, prediction.STAND_IN_BACKGROUNDS
    log.samples["foregrounds"] = [workload.name for workload in front]
    with profiles.kernels(options, front + back, log, partial(run_notebook, options, log)) as kernels:
        prediction.take_profiles(log, kernels, options)
        prediction.measure_pairs(log, kernels[:2], kernels, options.each)


def report(samples: dict[str, Any]) -> str:
    verdicts = [
        f"{name}: {Profile(msgspec.convert(document, Recording)).verdict}."
        for name, document in samples["profiles"].items()
    ]
    return "\n".join([*verdicts, "", prediction.report(samples)])


if __name__ == "__main__":
    sys.exit(exit_status(lambda: profiles.run("profiling", __doc__, 0.7, measure, report)))
