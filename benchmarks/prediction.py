"""Predict each pair's slowdown from the two workloads' own profiles, and then measure it, unscheduled.

The first nine pairs are those of benchmarks.interference, whose figures were known when the model was
written. In each of the six further ones, the neighbour is a foreground that loops, and leaves gaps. Needs
what benchmarks.interference does.
"""

from __future__ import annotations

import argparse
import math
import statistics
import sys
from typing import Any

import msgspec

from benchmarks.common import profiles
from benchmarks.common.command import exit_status
from benchmarks.interference.workloads import BACKGROUNDS, FOREGROUNDS
from jupyter_gpushare.model.status.views import table
from jupyter_gpushare.profiling.analyse.prediction import forecast
from jupyter_gpushare.profiling.records import Recording
from jupyter_gpushare.profiling.report.result import Profile
from jupyter_gpushare.rig.notebook import CellFailed

TARGET = 0.25
NOT_MEASURED = "not measured"
# A background never waits for a step, so it is profiled in runs of several.
BACKGROUND_RUN_SECONDS = 0.1
FEWEST_RUNS = 3
MPS_STRESSORS = ["compute", "bandwidth", "compute-long", "bandwidth-long"]
STAND_IN_FOREGROUNDS = [
    profiles.stand_in("chatty", "compute", 10, waits=True),
    profiles.stand_in("batched", "bandwidth", 100),
]
STAND_IN_BACKGROUNDS = [profiles.stand_in("heavy", "compute-long", 5, waits=True)]


def take_profiles(log: profiles.Log, kernels: list[profiles.Kernel], options: argparse.Namespace) -> None:
    for kernel in kernels:
        is_foreground = kernel.workload.name in log.samples["foregrounds"]
        # Just what the model reads.
        against = ["compute"] if not options.mps else MPS_STRESSORS if is_foreground else []
        try:
            recording = kernel.profile(
                log, against, options.each, 0 if is_foreground else BACKGROUND_RUN_SECONDS
            )
            log.say(f"{Profile(recording)}\n{recording.evidence}")
        except CellFailed as failure:
            log.fail(f"{kernel.workload.name} failed: {failure}")


def measure_pairs(
    log: profiles.Log, foregrounds: list[profiles.Kernel], neighbours: list[profiles.Kernel], each: float
) -> None:
    log.samples["alone"] = {k.workload.name: k.seconds(each, 2 * FEWEST_RUNS) for k in foregrounds}
    log.samples["pairs"] = pairs = []
    for neighbour in neighbours:
        with neighbour.looping(settle=each):
            for kernel in (kernel for kernel in foregrounds if kernel is not neighbour):
                names = {"workload": kernel.workload.name, "neighbour": neighbour.workload.name}
                pairs.append({**names, "seconds": kernel.seconds(each, FEWEST_RUNS)})
                log.save()
                row = _row(log.samples, pairs[-1])[0]
                log.say("{}: predicted {} ({}), measured {}, error {}, {}".format(*row))
    log.samples["has_all_pairs"] = True
    log.save()


def report(samples: dict[str, Any]) -> str:
    if not samples.get("pairs"):
        return "No pair was measured."
    rows, errors = zip(*(_row(samples, pair) for pair in samples["pairs"]), strict=True)
    held, with_figure = sum(row[-1] == "inside" for row in rows), sum(map(math.isfinite, errors))
    outcome = f"Of {len(rows)} pairs, the interval holds {held}, and {with_figure} have a figure."
    if samples.get("has_all_pairs") and all(row[1] != NOT_MEASURED for row in rows):
        median = statistics.median(errors)
        found = f"{median:.0%}" if math.isfinite(median) else "n/a"
        outcome += (
            f'\nWith "cannot tell" as the largest error, the median error is {found}: '
            f"the target of {TARGET:.0%} is {'met' if median <= TARGET else 'missed'}."
        )
    else:
        outcome += "\nThe target is not judged, since some pairs were not measured."
    return f"{table(['Pair', 'Predicted', 'Interval', 'Measured', 'Error', ''], rows)}\n{outcome}"


def _row(samples: dict[str, Any], pair: dict[str, Any]) -> tuple[list[str], float]:
    """Its cells and its error, which is infinite if there is no figure."""
    names = pair["workload"], pair["neighbour"]
    measured = statistics.median(pair["seconds"]) / statistics.median(samples["alone"][names[0]])
    title, truth = " + ".join(names), f"{measured:.2f}"
    if not all(name in samples["profiles"] for name in names):
        return [title, NOT_MEASURED, "n/a", truth, "n/a", "n/a"], math.inf
    found = forecast(*(msgspec.convert(samples["profiles"][name], Recording) for name in names))
    interval = place = "n/a"
    if found.low and found.high:
        interval = f"{found.low:.2f} to {found.high:.2f}"
        # No prediction goes below 1.
        place = "inside" if found.low <= max(measured, 1) <= found.high else "outside"
    if found.slowdown is None:
        return [title, "cannot tell", interval, truth, "n/a", place], math.inf
    error = found.slowdown / measured - 1
    return [title, f"{found.slowdown:.2f}", interval, truth, f"{error:+.0%}", place], abs(error)


def measure(options: argparse.Namespace, log: profiles.Log) -> None:
    front, back = list(FOREGROUNDS.values()), list(BACKGROUNDS.values())
    if options.stand_ins:
        front, back = STAND_IN_FOREGROUNDS, STAND_IN_BACKGROUNDS
    log.samples["foregrounds"] = [workload.name for workload in front]
    with profiles.kernels(options, front + back, log) as kernels:
        foregrounds, backgrounds = kernels[: len(front)], kernels[len(front) :]
        take_profiles(log, kernels, options)
        measure_pairs(log, foregrounds, backgrounds + foregrounds, options.each)


if __name__ == "__main__":
    sys.exit(exit_status(lambda: profiles.run("prediction", __doc__, 0.6, measure, report)))
