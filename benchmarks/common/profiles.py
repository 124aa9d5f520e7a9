"""What the profiler's benchmarks share: their options, their kernels, and a results file kept up to date."""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.common.command import output_file, positive
from benchmarks.common.machine import find_gpu
from benchmarks.common.rig import BenchmarkRig
from benchmarks.common.saved import read_saved, write_whole
from benchmarks.interference.modes import Access
from benchmarks.interference.mps import MpsDaemon, is_installed
from benchmarks.interference.worker import Worker
from benchmarks.interference.workloads import Workload
from jupyter_gpushare.model.errors import SetupError, UsageError
from jupyter_gpushare.nvidia.mps.control import PIPE, PROGRAM
from jupyter_gpushare.profiling.records import Recording

_PRELUDE = """
import json as _json, jupyter_gpushare as _gpushare
from jupyter_gpushare.nvidia.driver import wait_for_gpu as _wait_for_gpu
from jupyter_gpushare.profiling.measure.timing import time_runs as _time_runs
"""
_WARM_UP_RUNS = 3


def stand_in(name: str, stressor: str, launches: int, waits: bool = False) -> Workload:
    """A workload that needs no framework, and so runs on the simulator too."""
    return Workload(
        name,
        "from jupyter_gpushare.nvidia.loads.stressors import Card, make_load",
        setup=f"card = Card()\nload = make_load(card, {stressor!r})",
        work=f"for _ in range({launches}):\n    load.submit()" + ("\n    card.drain()" if waits else ""),
    )


def _parser(name: str, description: str | None, each: float) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}", description=description)
    parser.add_argument("--gpu", type=int, default=0, metavar="N", help="as nvidia-smi shows it (default: 0)")
    parser.add_argument("--mps", action="store_true", help="as clients of a private MPS daemon")
    parser.add_argument("--each", type=positive, default=each, help=f"seconds a neighbour (default: {each})")
    parser.add_argument(
        "--json", type=output_file, metavar="FILE", help=f"the raw samples (default: {name}.json)"
    )
    parser.add_argument("--stand-ins", action="store_true", help="stressors in place of PyTorch's workloads")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="report on saved samples, with no GPU")
    parser.set_defaults(json=Path(f"{name}.json"))
    return parser


class Log:
    """Lines for the terminal, and raw samples for the file."""

    def __init__(self, benchmark: str, options: argparse.Namespace) -> None:
        self._path, self._began = options.json, time.monotonic()
        chosen = {name: value for name, value in vars(options).items() if not isinstance(value, Path)}
        self.samples: dict[str, Any] = {
            "benchmark": benchmark,
            "options": chosen,
            "profiles": {},
            "failures": [],
        }

    def say(self, text: str) -> None:
        print(f"[{time.monotonic() - self._began:5.1f} s] {text}", flush=True)

    def fail(self, text: str) -> None:
        self.say(text)
        self.samples["failures"].append(text)
        self.save()

    def save(self) -> None:
        write_whole(self._path, self.samples)


class Kernel(Worker):
    """It is attached only while it is profiled, so nothing else that it does is scheduled."""

    attach = ""

    def set_up(self, workload: Workload) -> None:
        """`_work` then runs it once. The caller waits with `finish`."""
        self.workload = workload
        self.submit(
            f"{self.attach}\n{_PRELUDE}\n{workload.imports}\n{workload.setup}\n"
            f"_code = compile({workload.work!r}, '<work>', 'exec')\n"
            "def _work(): exec(_code, globals())\n"
            f"_quickest = min(run.seconds for run in _time_runs(_work, 0, {_WARM_UP_RUNS}))\n"
            "%gpushare detach"
        )

    def profile(self, log: Log, against: Sequence[str] | None, each: float, least: float = 0) -> Recording:
        """The work is repeated so that a run takes `least` seconds."""
        name = self.workload.name
        self.evaluate(f"{self.attach}\n_times = range(max(round({least} / _quickest), 1))")
        arguments = f"lambda: [_work() for _ in _times], {against!r}, name={name!r}, each={each}"
        try:
            document = self.evaluate(f"_gpushare.profile({arguments}).as_json()")
        finally:
            self.evaluate("%gpushare detach")
        log.samples["profiles"][name] = json.loads(document)
        log.save()
        return msgspec.json.decode(document, type=Recording)

    def seconds(self, least_seconds: float, fewest: int) -> list[float]:
        runs = f"_time_runs(_work, {least_seconds}, {fewest})"
        seconds: list[float] = json.loads(self.evaluate(f"_json.dumps([run.seconds for run in {runs}])"))
        return seconds

    @contextmanager
    def looping(self, settle: float) -> Iterator[None]:
        self.submit("try:\n    while True: _work()\nexcept KeyboardInterrupt:\n    _wait_for_gpu()")
        self.keep_running(settle)
        yield
        self.keep_running(0)
        self.interrupt()
        self.finish()

    def leave(self) -> None:
        try:
            if self.access.uses_mps:
                self.interrupt()
                self.evaluate(f"{_PRELUDE}\n_wait_for_gpu()")
        finally:
            self.close()


@contextmanager
def kernels(
    options: argparse.Namespace,
    workloads: Sequence[Workload],
    log: Log,
    meanwhile: Callable[[dict[str, str]], None] | None = None,
) -> Iterator[list[Kernel]]:
    """One for each workload, warmed up. `meanwhile` has the GPU while they import, and their environment."""
    uuid, log.samples["machine"] = find_gpu(options.gpu)
    log.say(", ".join(f"{key}: {value}" for key, value in log.samples["machine"].items()))
    log.save()
    with BenchmarkRig() as rig:
        attach = f"%gpushare attach --gpu {options.gpu} --no-park"
        if options.mps:
            if not is_installed():
                raise SetupError(f"--mps needs {PROGRAM} on the PATH.")
            daemon = MpsDaemon(rig.folder / "mps", uuid, rig.env)
            daemon.start()
            rig.callback(daemon.stop)
            attach += f" --mps {daemon.env[PIPE]}"
        started: list[Kernel] = []
        rig.callback(_take_down, started)
        for workload in workloads:
            started.append(Kernel(Access.MPS if options.mps else Access.GATED, workload, rig.kernel_env()))
        for kernel in started:
            kernel.attach = attach
            kernel.evaluate("%load_ext jupyter_gpushare")
            kernel.submit(f"{attach}\n{kernel.workload.imports}\n%gpushare detach" if meanwhile else "")
        if meanwhile:
            meanwhile(rig.kernel_env(CUDA_VISIBLE_DEVICES=uuid))
        for kernel in started:
            kernel.finish()
            kernel.set_up(kernel.workload)
        for kernel in started:
            kernel.finish()
        log.say("warmed up")
        yield started


def _take_down(started: list[Kernel]) -> None:
    with ThreadPoolExecutor(max(len(started), 1)) as pool:
        list(pool.map(Kernel.leave, started))


def run(
    name: str,
    description: str | None,
    each: float,
    measure: Callable[[argparse.Namespace, Log], None],
    report: Callable[[dict[str, Any]], str],
) -> int:
    """The exit status is 1 if something could not be measured. A missed target does not change it."""
    options = _parser(name, description, each).parse_args()
    if options.replay:
        samples = read_saved(options.replay, dict[str, Any])
        if samples.get("benchmark") != name:
            raise UsageError(f"{options.replay} cannot be replayed: benchmarks.{name} did not save it.")
    else:
        measure(options, log := Log(name, options))
        samples = log.samples
    print(report(samples))
    if samples["failures"]:
        print(*samples["failures"], sep="\n", file=sys.stderr)
    return 1 if samples["failures"] else 0
