"""Time `%gpushare attach` in new kernels, and show where the time goes.

It needs no framework, takes a few seconds, and also runs under `jupyter gpushare simulate`. A missed target
does not change the exit status.
"""

from __future__ import annotations

import argparse
import statistics
import sys

from benchmarks.common import machine
from benchmarks.common.command import count, exit_status
from benchmarks.common.rig import BenchmarkRig
from jupyter_gpushare.model.errors import SetupError
from jupyter_gpushare.model.host.paths import kernel_startup_file
from jupyter_gpushare.model.status.views import table
from jupyter_gpushare.rig.notebook import Notebook

TARGET_MS = 100
ATTACH = "%gpushare attach"
IS_GATED = "import jupyter_gpushare\n[row.gated for row in jupyter_gpushare.status().kernels] == [True]"
# In a kernel of its own, since the imports must come first for their functions to be wrapped.
BY_STEP = """
import sys, time
steps, children, compiled = {}, [], []
def audit(event, words):
    if event == "subprocess.Popen":
        children.append(words[0])
    elif event == "compile" and str(words[1]).endswith(".py"):
        compiled.append(words[1])
sys.addaudithook(audit)
began, cpu_before = time.perf_counter(), time.process_time()
import jupyter_gpushare.kernel.magics.commands
from jupyter_gpushare.binding import process
steps["imports"] = time.perf_counter() - began

def wrap(step, owner, name):
    function = getattr(owner, name)
    steps[step] = 0
    def timed(*arguments, **keywords):
        start = time.perf_counter()
        try:
            return function(*arguments, **keywords)
        finally:
            steps[step] += time.perf_counter() - start
    setattr(owner, name, timed)

wrap("list the GPUs", process, "Devices")
wrap("find the driver and the gate", process, "find_gate")
wrap("find the broker", process, "choose_broker")
wrap("candidates", process.Binder, "candidates")
wrap("start and ask the broker", process, "register")
wrap("bind", process.Binder, "bind")
wrap("open the session", process, "Session")
wrap("join the gate", process.Gate, "join")
get_ipython().run_line_magic("gpushare", "attach")
steps["the rest"] = time.perf_counter() - began - sum(steps.values())
steps["CPU time of all these"] = time.process_time() - cpu_before
{"steps": steps, "children": len(children), "nvml": "pynvml" in sys.modules, "compiled": len(compiled)}
"""
FIRST_CUINIT = """
import ctypes, time
began = time.perf_counter()
code = ctypes.CDLL("libcuda.so.1").cuInit(0)
outcome = [code, time.perf_counter() - began]
"""


def attach_once(kernel: Notebook) -> float:
    cell = kernel.run(ATTACH)
    if not kernel.evaluate(IS_GATED):
        raise SetupError(f"A kernel attached without the gate:\n{cell.stream}")
    kernel.run("%gpushare detach")
    return 1000 * cell.duration


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.attach", description=__doc__)
    parser.add_argument("--rounds", type=count, default=5, help="kernels to time (default: 5)")
    rounds = parser.parse_args().rounds
    print(", ".join(f"{name}: {value}" for name, value in machine.find_gpu(0)[1].items()), flush=True)
    with BenchmarkRig() as rig:
        rig.env.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
        kernels = [rig.kernel(PYTHONSTARTUP=str(kernel_startup_file())) for _ in range(rounds + 3)]
        for kernel in kernels:
            kernel.run("pass")
        cold_by_step, warm_by_step, cold, *warm = kernels

        by_step = {}
        for name, kernel in (("from cold", cold_by_step), ("broker running", warm_by_step)):
            by_step[name] = kernel.evaluate(BY_STEP)
            kernel.run("%gpushare detach")
        rows = [
            [step, *(f"{1000 * run['steps'][step]:.1f} ms" for run in by_step.values())]
            for step in by_step["from cold"]["steps"]
        ]
        rows.append(["child processes", *(str(run["children"]) for run in by_step.values())])
        rows.append(["modules with no bytecode", *(str(run["compiled"]) for run in by_step.values())])
        rows.append(["NVML started", *("yes" if run["nvml"] else "no" for run in by_step.values())])
        print(table(["Step", *by_step], rows), flush=True)

        times = sorted(map(attach_once, warm))
        median = statistics.median(times)
        outcome = "met" if median <= TARGET_MS else "missed"
        spread = f"{times[0]:.0f} to {times[-1]:.0f}"
        print(f"With the broker running: {median:.0f} ms ({spread}). Target {TARGET_MS} ms: {outcome}.")
        rig.stop_broker()
        print(f"From cold: {attach_once(cold):.0f} ms.", flush=True)

        cold.run(ATTACH)
        started = cold.run(FIRST_CUINIT)
        code, seconds = cold.evaluate("outcome")
        if code or started.stream:
            raise SetupError(f"CUDA did not start as it was attached (code {code}). {started.stream}")
        print(f"CUDA then started on the attached GPU, in {1000 * seconds:.0f} ms.")
    return 0


if __name__ == "__main__":
    sys.exit(exit_status(main))
