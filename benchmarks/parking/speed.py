"""Parks and wakes one kernel's data, and has the driver checkpoint the same data in a kernel with no gate."""

from __future__ import annotations

import subprocess
import sys
import time
from argparse import Namespace
from statistics import median

from benchmarks.common.report import Report
from benchmarks.common.rig import ATTACH
from benchmarks.common.sizes import GIB
from benchmarks.parking import baselines
from benchmarks.parking.kernels import Kernel, ParkingRig
from jupyter_gpushare.gate.pages import host_room
from jupyter_gpushare.model.errors import SetupError
from jupyter_gpushare.model.values.sizes import format_size

SIZE = 8 * GIB
PARK_TARGET, WAKE_TARGET, TIMES_FASTER = 0.9, 0.5, 5
CHECKPOINTS, CHECKPOINT_SECONDS = 2, 60
# The host's copy is given back after a wake, and the next park should not be charged for that.
REST_SECONDS = 0.3
# NVML's figure is of the whole card, and moves a little by itself.
LEAST_SHARE_FREED = 0.9


def measure(rig: ParkingRig, options: Namespace, report: Report) -> None:
    gated, plain = rig.start(gated=1, plain=1)
    size = rig.machine.fitted(SIZE, rig.machine.gpu_memory()[0] * 3 // 4, host_room() // 3)
    report.note(f"{format_size(size)} of non-zero data.", size=size)
    fill = f"data = work.Data({size}, {options.seed})\ndata.checksum()"

    park, wake = _remapping(rig, gated, gated.evaluate(fill), size, options.rounds, report)
    report.judge(f"8 GiB parks in {PARK_TARGET} s", park <= PARK_TARGET, f"median {park:.3f} s", size == SIZE)
    report.judge(f"8 GiB wakes in {WAKE_TARGET} s", wake <= WAKE_TARGET, f"median {wake:.3f} s", size == SIZE)
    rig.end_kernels([gated])

    out, back = plain.evaluate(f"import {baselines.__name__} as b\nb.pinned_copy_seconds({size})")
    report.note(f"The limit, a pinned copy: out {out:.3f} s, back {back:.3f} s", pinned_copy=(out, back))

    checksum = plain.evaluate(fill)
    out, back = _checkpoint(rig, plain, min(options.rounds, CHECKPOINTS), report)
    for move, ratio in (("parking", out / park), ("waking", back / wake)):
        target = f"{move} is {TIMES_FASTER} times as fast as the driver's calls at their best"
        report.judge(target, ratio >= TIMES_FASTER, f"{ratio:.1f} times", size == SIZE)
    report.note(f"Out and back together: {(out + back) / (park + wake):.1f} times.")

    plain.run(ATTACH)
    out, back = plain.run("%gpushare park --deep").duration, plain.run("%gpushare wake").duration
    report.note(
        f"`park --deep`, with its helper process: out {out:.3f} s, back {back:.3f} s", deep=(out, back)
    )
    found = plain.evaluate("data.checksum()")
    report.check("checkpoints keep the data", found == checksum, f"checksum {found} for {checksum}")


def _remapping(
    rig: ParkingRig, kernel: Kernel, checksum: int, size: int, rounds: int, report: Report
) -> tuple[float, float]:
    """The median park and the median wake."""
    times: dict[str, list[float]] = {"park": [], "wake": [], "checksum while parked": []}
    report.figures["seconds"] = times
    freed: list[int] = []
    growth, right = kernel.evaluate("data.growth"), 0
    for number in range(2 * rounds):
        time.sleep(REST_SECONDS)
        free_before = rig.machine.gpu_memory()[0]
        times["park"].append(kernel.run("%gpushare park").duration)
        if (parked := kernel.row().memory_parked) < size:
            raise SetupError(f"A park moved only {format_size(parked)}.")
        freed.append(rig.machine.gpu_memory()[0] - free_before)
        way = "checksum while parked" if number % 2 else "wake"
        if way == "wake":
            times[way].append(kernel.run("%gpushare wake").duration)
            if kernel.row().memory_parked:
                raise SetupError("Memory was still parked after the wake.")
        cell = kernel.run("data.advance()")
        if way != "wake":
            times[way].append(cell.duration)
        checksum += growth
        right += cell.result == str(checksum)
        report.note(
            f"  park {times['park'][-1]:.3f} s, {format_size(freed[-1])} freed; {way} {times[way][-1]:.3f} s"
        )
    for name, seconds in times.items():
        report.note(f"{name}: first {seconds[0]:.3f} s, median {median(seconds):.3f} s of {len(seconds)}")
    least = min(freed)
    report.check(
        "NVML sees the card freed", least >= LEAST_SHARE_FREED * size, f"{format_size(least)} or more"
    )
    report.check("parking keeps the data", right == 2 * rounds, f"{right} of {2 * rounds} checksums right")
    return median(times["park"]), median(times["wake"])


def _checkpoint(rig: ParkingRig, kernel: Kernel, rounds: int, report: Report) -> tuple[float, float]:
    """The best time out and the best time back."""
    times: list[tuple[float, float]] = []
    command = [sys.executable, "-m", baselines.__name__, str(kernel.pid)]
    for _ in range(rounds):
        ended = subprocess.run(
            command, env=rig.env, capture_output=True, text=True, timeout=CHECKPOINT_SECONDS
        )
        if ended.returncode != 0:
            raise SetupError(f"The driver's checkpoint, which needs release 570, failed:\n{ended.stderr}")
        out, back = map(float, ended.stdout.split())
        times.append((out, back))
        report.note(f"The driver's checkpoint calls: out {out:.3f} s, back {back:.3f} s", checkpoint=times)
    return min(out for out, _ in times), min(back for _, back in times)
