"""Time parking, run more kernels than fit on a card, and park training in mid-cell.

Needs an otherwise idle GPU, all of whose memory `oversubscribed` takes. Sizes shrink to fit the card and the
host's RAM. The exit status is 1 if a part could not be measured or gave wrong data; a missed time leaves
it 0.
"""

from __future__ import annotations

import argparse
import sys
import time
import traceback
from typing import Any

from benchmarks.common.command import exit_status, output_file
from benchmarks.common.machine import Machine
from benchmarks.common.report import Report
from benchmarks.common.saved import write_whole
from benchmarks.parking import oversubscribed, speed, training
from benchmarks.parking.kernels import ParkingRig

PARTS = {"speed": speed.measure, "oversubscribed": oversubscribed.measure, "training": training.measure}
COUNTS = {
    "rounds": (3, 1, "speed: rounds of two parks and two wakes"),
    "kernels": (oversubscribed.KERNELS, 2, "oversubscribed: kernels"),
    "cells": (oversubscribed.CELLS, 1, "oversubscribed: cells in all"),
    "parks": (training.PARKS, 1, "training: parks"),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.parking", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--gpu", type=int, default=0, metavar="N", help="as nvidia-smi shows it (default: 0)")
    for name, (default, _, meaning) in COUNTS.items():
        parser.add_argument(
            f"--{name}", type=int, default=default, metavar="N", help=f"{meaning} (default: {default})"
        )
    parser.add_argument("--seed", type=int, default=0, help="for data, turns and pauses (default: 0)")
    parser.add_argument(
        "--json", type=output_file, metavar="FILE", help="samples and figures, saved after each part"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts).difference(PARTS):
        parser.error(f"unknown part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    for name, (_, least, _) in COUNTS.items():
        if getattr(arguments, name) < least:
            parser.error(f"--{name} must be at least {least}")
    return arguments


def run_part(name: str, machine: Machine, arguments: argparse.Namespace) -> Report:
    """A part that fails keeps what it had measured, and does not stop the next."""
    print(f"\n## {name}{' (simulated)' if machine.is_simulated else ''}", flush=True)
    report, began = Report(machine.is_simulated), time.monotonic()
    with ParkingRig(machine) as rig:
        try:
            PARTS[name](rig, arguments, report)
        except Exception as error:
            report.failure = f"{type(error).__name__}: {error}"
            print(f"FAILED\n{traceback.format_exc()}{rig.describe()}", flush=True)
    print(f"This part took {time.monotonic() - began:.0f} s.", flush=True)
    return report


def main() -> int:
    arguments = parse_arguments()
    machine = Machine(arguments.gpu)
    print(*(f"{name}: {value}" for name, value in machine.description.items()), sep="\n", flush=True)
    options = {name: value for name, value in vars(arguments).items() if name != "json"}
    document: dict[str, Any] = {"machine": machine.description, "options": options}
    is_sound = True
    for name in dict.fromkeys(arguments.parts or PARTS):
        report = run_part(name, machine, arguments)
        is_sound &= report.is_sound
        document[name] = vars(report)
        if arguments.json:
            write_whole(arguments.json, document)
    return 0 if is_sound else 1


if __name__ == "__main__":
    sys.exit(exit_status(main))
