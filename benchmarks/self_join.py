"""What `shell-init` adds to a login, to a program that uses no GPU, and to the start of CUDA."""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

from benchmarks.common.command import count, exit_status
from benchmarks.common.machine import find_gpu
from jupyter_gpushare.model.host.programs import python_command
from jupyter_gpushare.model.status.views import table
from jupyter_gpushare.rig.broker import PrivateBroker

START_CUDA = "import ctypes; assert ctypes.CDLL('libcuda.so.1').cuInit(0) == 0"
PROGRAMS = {
    "true": (["true"], 100),
    "python -c pass": ([sys.executable, "-c", "pass"], 10),
    "python, with cuInit": ([sys.executable, "-c", START_CUDA], 1),
}
SHELL_INIT = python_command("jupyter_gpushare.cli.main", "shell-init")


def milliseconds(command: Sequence[str], environment: Mapping[str, str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    return 1000 * (time.perf_counter() - began)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.self_join", description=__doc__)
    parser.add_argument("--rounds", type=count, default=9, metavar="N")
    rounds = parser.parse_args().rounds
    find_gpu(0)  # It says so if there is none.
    with PrivateBroker() as broker:
        profile = subprocess.check_output(SHELL_INIT, env=broker.env, text=True)
        listing = subprocess.check_output(["sh", "-c", f"{profile}\nenv -0"], env=broker.env, text=True)
        covered = dict(variable.split("=", 1) for variable in listing.split("\0") if variable)
        milliseconds(PROGRAMS["python, with cuInit"][0], covered)  # It starts the broker.
        rows = []
        for name, (command, runs) in PROGRAMS.items():
            pairs = [
                [milliseconds(command, env) for env in (broker.env, covered)] for _ in range(rounds * runs)
            ]
            added = statistics.median(after - before for before, after in pairs)
            rows.append([name, f"{statistics.median(before for before, _ in pairs):.2f}", f"{added:+.2f}"])
        login = statistics.median(milliseconds(SHELL_INIT, broker.env) for _ in range(rounds))
    print(table(["Program", "Without (ms)", "Added (ms)"], rows))
    print(f"Medians. shell-init itself takes {login:.0f} ms, once for each login.")
    return 0


if __name__ == "__main__":
    sys.exit(exit_status(main))
