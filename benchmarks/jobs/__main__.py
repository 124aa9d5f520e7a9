"""Submit more large jobs than fit on a card, and time a notebook's short cells while they run.

Needs an otherwise idle GPU. The exit status is 1 if a job failed or nothing could be measured; a missed time
leaves it 0.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from benchmarks.common.command import count, exit_status, gpu_size, output_file, positive
from benchmarks.common.figures import percentile
from benchmarks.common.machine import Machine
from benchmarks.common.report import Report
from benchmarks.common.rig import ATTACH, BenchmarkRig, check_gate
from benchmarks.common.saved import write_whole
from benchmarks.common.sizes import GRANULE
from jupyter_gpushare.batch.logs import read
from jupyter_gpushare.batch.spool import Entry, Spool, spool_folder
from jupyter_gpushare.model.errors import SetupError
from jupyter_gpushare.model.status.jobs import OPEN_STATES
from jupyter_gpushare.model.values.sizes import format_size
from jupyter_gpushare.nvidia.nvml import Gauges
from jupyter_gpushare.rig.notebook import Notebook

TARGET = 1.2
PAUSE_SECONDS = 0.2
CELLS_ALONE = 15
WARM_UP_CELLS = 3
JOBS, FULL_SIZE = 6, 30 << 30
SLOWEST_SHOWN = 5
LOG_TAIL = 1500
HISTORY = """
import jupyter_gpushare
records = jupyter_gpushare.history(1000)
paused = sum(bool(each.yielded_seconds) for each in records)
beside = sum(any(other.beside_seconds for other in each.neighbours) for each in records)
print(f"Of {len(records)} cells, {paused} were paused for a job, and {beside} had one running beside them.")
"""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.jobs", description=__doc__)
    parser.add_argument("--gpu", type=int, default=0, metavar="N", help="as nvidia-smi shows it (default: 0)")
    parser.add_argument("--jobs", type=count, default=JOBS, metavar="N", help="how many (default: 6)")
    parser.add_argument(
        "--size", type=gpu_size, default="37.7%", help="of each (default: 37.7%%, 30 GiB of an H100's 80 GB)"
    )
    parser.add_argument("--seconds", type=positive, default=5, help="that each trains for (default: 5)")
    parser.add_argument("--limit", type=positive, default=90, help="seconds until it gives up (default: 90)")
    parser.add_argument("--json", type=output_file, metavar="FILE", help="samples and figures")
    return parser.parse_args()


class Sample(NamedTuple):
    """One cell. Times are seconds."""

    began: float
    took: float
    """From request to reply."""
    megahertz: int | None
    """Of the GPU, just after. A card that is at its power limit slows every program."""
    in_kernel: float
    on_gpu: float | None


class Run(NamedTuple):
    """One job that has succeeded, from its first step to its last."""

    start: float
    end: float


def time_cells(kernel: Notebook, gauges: Gauges, goes_on: Callable[[int], bool]) -> list[Sample]:
    """`goes_on` is given their number. The kernel keeps its own times, since output would slow a cell."""
    kernel.run("times = []")
    outside: list[tuple[float, float, int | None]] = []
    while goes_on(len(outside)):
        time.sleep(PAUSE_SECONDS)
        outside.append((time.time(), kernel.run("times.append(cell())").duration, gauges.clocks()[0]))
    inside = json.loads(kernel.run("import json\nprint(json.dumps(times))").stream)
    return [Sample(*ours, *theirs) for ours, theirs in zip(outside, inside, strict=True)]


def submit(rig: BenchmarkRig, size: int, command: list[str]) -> None:
    words = [sys.executable, "-m", "jupyter_gpushare", "submit", f"--needs={size >> 20}M", "--", *command]
    done = subprocess.run(words, env=rig.env, capture_output=True, text=True)
    if done.returncode:
        raise SetupError(f"A job was refused. {done.stderr}")


def measure(rig: BenchmarkRig, machine: Machine, arguments: argparse.Namespace, report: Report) -> None:
    deadline, with_torch = time.monotonic() + arguments.limit, machine.workloads == "on_torch"
    size = arguments.size.in_bytes(machine.gpu_memory()[1]) // GRANULE * GRANULE
    kernel = rig.kernel()
    kernel.run(ATTACH)
    kernel.run(f"from benchmarks.jobs.workloads import short_cell\ncell = short_cell({with_torch})")
    check_gate(kernel, is_wanted=True)
    gauges = Gauges(machine.gpu_uuid)
    rig.callback(gauges.close)
    alone = time_cells(kernel, gauges, lambda n: n < WARM_UP_CELLS + CELLS_ALONE)[WARM_UP_CELLS:]
    usual = statistics.median(cell.took for cell in alone)
    report.note(_summary("Alone", alone, usual), alone=alone)

    job = ["benchmarks.jobs.workloads", "torch" if with_torch else "driver", size, arguments.seconds]
    for _ in range(arguments.jobs):
        submit(rig, size, [sys.executable, "-m", *map(str, job)])
    with Spool(spool_folder(rig.env)) as spool:
        cells = time_cells(
            kernel, gauges, lambda _: spool.count(*OPEN_STATES) > 0 and time.monotonic() < deadline
        )
        entries = spool.entries()
        logs = [b"".join(read(spool.log(each.id))).decode(errors="replace") for each in entries]
    zero = entries[0].submitted
    runs = [run for entry, log in zip(entries, logs, strict=True) if (run := _describe(entry, log, zero))]
    found = f"{len(runs)} of {len(entries)}"
    report.check(f"all jobs of {format_size(size)} finish", len(runs) == len(entries), found)

    def training_during(cell: Sample) -> int:
        return sum(run.start < cell.began and cell.began + cell.took < run.end for run in runs)

    # While a job only imports its framework, a cell has the card to itself.
    beside = [cell for cell in cells if training_during(cell)]
    if not beside:
        raise SetupError("No cell ran while a job trained. Raise --seconds.")
    report.note(_summary("While jobs trained", beside, usual), beside=beside)
    if between := [cell for cell in cells if not training_during(cell)]:
        report.note(_summary("While they started or ended", between, usual), between=between)
    for cell in sorted(cells, key=lambda cell: -cell.took)[:SLOWEST_SHOWN]:
        print(_summary(f"At {cell.began - zero:.1f} s, beside {training_during(cell)}", [cell], usual))
    print(kernel.run(HISTORY).stream, end="")
    most = max(map(training_during, beside))
    report.note(f"Up to {most} trained at once.", together=most)
    is_full_size = with_torch and len(entries) >= JOBS and size >= FULL_SIZE
    judge([cell.took / usual for cell in beside], is_full_size, report)


def judge(slowdowns: Sequence[float], is_full_size: bool, report: Report) -> None:
    within, worst = sum(each <= TARGET for each in slowdowns), max(slowdowns)
    report.figures.update(median=statistics.median(slowdowns), within=within)
    found = f"{within} of {len(slowdowns)} are, and the worst is {worst:.2f}x"
    report.judge(
        f"every short cell beside training is within {TARGET}x of alone", worst <= TARGET, found, is_full_size
    )


def _summary(title: str, cells: Sequence[Sample], usual: float) -> str:
    """Medians, which show whether time was lost on the way to the kernel, before the GPU, or on it."""

    def median(values: Iterable[float | None], scale: float = 1000) -> str:
        known = [value for value in values if value is not None]
        return f"{scale * statistics.median(known):.1f}" if known else "n/a"

    _, took, megahertz, in_kernel, on_gpu = zip(*cells, strict=True)
    ratios = sorted(seconds / usual for seconds in took)
    spread = f" (of {len(cells)}; p95 {percentile(ratios, 95):.2f}x, worst {ratios[-1]:.2f}x)"
    return (
        f"{title}: {statistics.median(ratios):.2f}x{spread if cells[1:] else ''}. {median(took)} ms in all, "
        f"{median(in_kernel)} in the kernel, {median(on_gpu)} on the GPU, at {median(megahertz, 1)} MHz."
    )


def _describe(entry: Entry, log: str, zero: float) -> Run | None:
    """Prints how a job went."""
    results = [json.loads(line) for line in log.splitlines() if line.startswith('{"trained"')]
    if entry.state != "done" or not (entry.started and entry.ended and results):
        print(f"Job {entry.id}: {entry.state} {entry.exit_status} {entry.reason}\n{log[-LOG_TAIL:]}")
        return None
    run = Run(*results[0]["trained"])
    print(
        f"Job {entry.id} ran from {entry.started - zero:.1f} to {entry.ended - zero:.1f} s, "
        f"and made {results[0]['steps']} steps from {run.start - zero:.1f} to {run.end - zero:.1f} s."
    )
    return run


def main() -> int:
    arguments = parse_arguments()
    machine = Machine(arguments.gpu)
    print(*(f"{name}: {value}" for name, value in machine.description.items()), sep="\n", flush=True)
    report = Report(machine.is_simulated)
    with BenchmarkRig(machine.gpu_uuid) as rig:
        try:
            measure(rig, machine, arguments, report)
        except (Exception, KeyboardInterrupt) as error:
            report.failure = f"{type(error).__name__}: {error}"
            print(f"FAILED\n{traceback.format_exc()}", flush=True)
        if not report.is_sound:
            print(rig.describe(), flush=True)
    if arguments.json:
        write_whole(arguments.json, {"machine": machine.description, **vars(report)})
    return 0 if report.is_sound else 1


if __name__ == "__main__":
    sys.exit(exit_status(main))
