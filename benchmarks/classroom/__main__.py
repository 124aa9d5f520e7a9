"""Fifty notebooks of 2 GiB and a trainer on one 80 GiB card, with no options.

They start 12 at a time, and then think and run cells: with gpushare, with gpushare and a hint before each
cell, and with plain time-slicing at the largest size at which all fit. Needs an otherwise idle GPU, all of
whose memory it takes. A smaller card or host gets fewer kernels. The exit status is 1 if a kernel or a cell
failed or data differs; a missed time leaves it 0.
"""

from __future__ import annotations

import argparse
import json
import math
import sys

from benchmarks.classroom import plan
from benchmarks.classroom.kernels import ClassroomRig
from benchmarks.classroom.run import HINTS, PHASES, Classroom
from benchmarks.common.command import count, exit_status, gpu_size, output_file, positive
from benchmarks.common.machine import Machine


def phase(text: str) -> tuple[str, float | None]:
    name, _, seconds = text.partition("=")
    if name not in PHASES:
        raise argparse.ArgumentTypeError(f"unknown phase {name!r}; choose from {', '.join(PHASES)}")
    if seconds and not 0 <= float(seconds) < math.inf:
        raise argparse.ArgumentTypeError(f"{name} cannot last {seconds} seconds")
    return name, float(seconds) if seconds else None


def size(text: str) -> int:
    if (found := gpu_size(text)).is_percent:
        raise argparse.ArgumentTypeError("it must be a size such as 2G, and no percentage")
    return int(found.amount)


def setting(text: str) -> tuple[str, object]:
    name, value = text.split("=", 1)
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.classroom", description=__doc__)
    add = parser.add_argument
    names = ", ".join(PHASES)
    add("phases", nargs="*", type=phase, metavar="PHASE[=SECONDS]", help=f"any of {names} (default: all)")
    add("--seconds", type=positive, default=60, help="of a phase that gives none (default: 60)")
    add("--gpu", type=int, default=0, metavar="N", help="as nvidia-smi shows it (default: 0)")
    add("--kernels", type=count, metavar="N", help="fewer get a smaller part of the card (default: up to 50)")
    add("--size", type=size, help="of each kernel's model and data (default: 2G)")
    add("--group", type=count, default=plan.GROUP, metavar="N", help="how many start at once (default: 12)")
    add("--think", type=positive, default=plan.THINK_SECONDS, help="mean seconds between cells (default: 10)")
    add("--patience", type=positive, default=60, help="seconds after which a cell has failed (default: 60)")
    add("--set", type=setting, action="append", default=[], metavar="NAME=VALUE", help="a broker's setting")
    add("--seed", type=int, default=0, help="for pauses and kinds of cell (default: 0)")
    add("--json", type=output_file, metavar="FILE", help="every sample and the broker's log, kept up to date")
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    chosen = options.phases or [(name, None) for name in PHASES]
    phases = {name: options.seconds if seconds is None else seconds for name, seconds in chosen}
    machine = Machine(options.gpu)
    print(*(f"{name}: {value}" for name, value in machine.description.items()), sep="\n", flush=True)
    with ClassroomRig(machine, options, bool(phases.get(HINTS))) as rig:
        classroom = Classroom(rig, options)
        classroom.run(phases)
    return 0 if classroom.is_sound else 1


if __name__ == "__main__":
    sys.exit(exit_status(main))
