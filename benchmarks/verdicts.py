"""Profile workloads whose bound is known, and compare the verdicts. Needs PyTorch and 3 GiB of GPU memory."""

from __future__ import annotations

import argparse
import sys

import msgspec

from benchmarks.common import profiles
from benchmarks.common.command import exit_status
from benchmarks.interference.workloads import MATMUL, TORCH, Workload
from jupyter_gpushare.model.status.views import table
from jupyter_gpushare.profiling.records import Recording
from jupyter_gpushare.profiling.report.result import Profile
from jupyter_gpushare.rig.notebook import CellFailed

RUN_SECONDS = 0.02
_ARRAYS = 'source, target = torch.randn(2, 1 << 27, device="cuda")'
_UPLOAD = 'source, target = torch.ones(1 << 26){}, torch.ones(1 << 26, device="cuda")'

KNOWN = (
    (MATMUL, "compute"),
    (Workload("element-wise", TORCH, _ARRAYS, "torch.add(source, 1, out=target)"), "bandwidth"),
    (
        Workload(
            "tiny-launches", TORCH, 'x = torch.ones(8, device="cuda")', "for _ in range(1000): x.add_(1)"
        ),
        "launch",
    ),
    (Workload("pinned-upload", TORCH, _UPLOAD.format(".pin_memory()"), "target.copy_(source)"), "transfer"),
    (Workload("pageable-upload", TORCH, _UPLOAD.format(""), "target.copy_(source)"), "transfer"),
    (Workload("device-copy", TORCH, _ARRAYS, "target.copy_(source)"), "bandwidth"),
)
STAND_INS = tuple(
    (profiles.stand_in(bound, bound, launches), bound)
    for bound, launches in (("compute", 100), ("bandwidth", 100), ("launch", 1000), ("transfer", 10))
)


def report(samples: dict[str, dict[str, object]]) -> str:
    """The last column shows what a card older than Hopper would have been told."""
    rows = []
    for name, expected in samples["expected"].items():
        if name not in samples["profiles"]:
            rows.append([name, expected, "not measured", "not measured"])
            continue
        recording = msgspec.convert(samples["profiles"][name], Recording)
        verdicts = [Profile(each).verdict.bound for each in (recording, _without_gpm(recording))]
        rows.append([name, expected, *verdicts])
    right = sum(row[1] == row[2] for row in rows)
    return (
        f"{table(['Workload', 'Known', 'Verdict', 'Without GPM'], rows)}\n{right} of {len(rows)} are right."
    )


def _without_gpm(recording: Recording) -> Recording:
    change = msgspec.structs.replace
    activity = change(recording.evidence.activity, sm_activity=None, tensor_activity=None, dram_activity=None)
    return change(recording, evidence=change(recording.evidence, activity=activity))


def measure(options: argparse.Namespace, log: profiles.Log) -> None:
    known = STAND_INS if options.stand_ins else KNOWN
    log.samples["expected"] = {workload.name: bound for workload, bound in known}
    with profiles.kernels(options, [known[0][0]], log) as [kernel]:
        for workload, _ in known:
            try:
                if workload is not kernel.workload:
                    kernel.set_up(workload)
                    kernel.finish()
                log.say(f"{Profile(kernel.profile(log, None, options.each, RUN_SECONDS))}\n")
            except CellFailed as failure:
                log.fail(f"{workload.name} failed: {failure}")


if __name__ == "__main__":
    sys.exit(exit_status(lambda: profiles.run("verdicts", __doc__, 0.7, measure, report)))
