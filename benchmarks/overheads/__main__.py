"""Measure what gpushare adds to training, to launches, to a cell and to a kernel's start.

The parts `training` and `launches` need PyTorch and an idle GPU with bf16 and about 45 GiB; fewer
--backgrounds take less. The others also run under `jupyter gpushare simulate`. A missed target does not
change the exit status.
"""

from __future__ import annotations

import argparse
import sys
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks.common import machine
from benchmarks.common.command import count, exit_status, positive
from benchmarks.common.saved import read_saved, write_whole
from benchmarks.interference import command
from benchmarks.interference.stand_ins import STAND_INS, stand_in
from benchmarks.interference.workloads import TORCH, TRAINERS, Workload
from benchmarks.overheads import latencies, throughput
from benchmarks.overheads.figures import LAUNCH_BOUND, Samples, render
from benchmarks.overheads.kernels import OverheadsRig

LAUNCHES = Workload(
    LAUNCH_BOUND,
    TORCH,
    'x = torch.ones(8, device="cuda")',
    "for _ in range(1000): x.add_(1)",
    step_seconds=0.005,
)
STAND_IN_LAUNCHES = stand_in(LAUNCH_BOUND, 0, 1000, waits=False)


def parse_arguments() -> argparse.Namespace:
    parser = command.basic_parser("overheads", __doc__, TRAINERS)
    parser.add_argument("--replay", type=Path, metavar="FILE", help="report on saved samples, with no GPU")
    command.add_names(parser, "--parts", ("training", "launches", "cells", "starts"))
    parser.add_argument("--rounds", type=count, default=6, help="of each variant (default: 6)")
    parser.add_argument("--seconds", type=positive, default=0.25, help="of steps a round (default: 0.25)")
    parser.add_argument("--high", action="store_true", help="also beside an idle kernel of high priority")
    parser.add_argument(
        "--bounds",
        type=lambda text: [positive(part) for part in text.split(",")],
        default=[],
        metavar="MS,MS",
        help="further values of the setting in_flight_ms to try beside the idle kernel",
    )
    return parser.parse_args()


def chosen_workloads(arguments: argparse.Namespace) -> list[Workload]:
    known, launches = (STAND_INS, STAND_IN_LAUNCHES) if arguments.stand_ins else (TRAINERS, LAUNCHES)
    training = [known[name] for name in arguments.backgrounds] if "training" in arguments.parts else []
    return training + [launches] * ("launches" in arguments.parts)


def measure(arguments: argparse.Namespace) -> Samples:
    (gpu_uuid, gpu), began = machine.find_gpu(arguments.gpu), time.monotonic()
    samples, workloads = Samples(gpu), chosen_workloads(arguments)

    def note(text: str) -> None:
        print(f"[{time.monotonic() - began:5.1f} s] {text}", file=sys.stderr, flush=True)
        if arguments.json:
            write_whole(arguments.json, asdict(samples))

    if workloads and samples.is_simulated and not arguments.stand_ins:
        workloads = []
        note("training and launches are left out: PyTorch cannot run on the simulator")
    imported = [name for name in machine.FRAMEWORKS if any(name in each.imports for each in workloads)]
    samples.machine |= machine.describe_host(arguments.stand_ins, imported)
    with OverheadsRig(gpu_uuid) as rig:
        samples.failed = rig.failed
        if "cells" in arguments.parts:
            samples.cells = latencies.time_cells(rig, arguments.rounds)
            note("cells: done")
        if "starts" in arguments.parts:
            samples.starts = latencies.time_starts(rig, arguments.rounds)
            note("starts: done")
        effort = arguments.rounds, arguments.seconds, arguments.bounds, arguments.high
        for name, series in throughput.time_steps(rig, workloads, *effort) if workloads else ():
            samples.steps[name] = series
            note(f"{name}: done")
    note("done")
    return samples


def main() -> int:
    arguments = parse_arguments()
    samples = read_saved(arguments.replay, Samples) if arguments.replay else measure(arguments)
    print(render(samples))
    return 1 if samples.failed else 0


if __name__ == "__main__":
    sys.exit(exit_status(main))
