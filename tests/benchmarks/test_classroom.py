import itertools
import json
import os
import signal
import statistics
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.classroom import arrival, figures, plan
from benchmarks.classroom.kernels import Kernel, Training
from benchmarks.classroom.lesson import Sample
from benchmarks.classroom.run import is_full_size
from benchmarks.common.report import Report
from benchmarks.common.sizes import GIB, MIB
from benchmarks.common.states import Look
from jupyter_gpushare.model.errors import SetupError
from tests.site import PATIENCE_SECONDS

ROOT = Path(__file__).parents[2]
H100 = 81559 * MIB


def test_a_small_class_runs_on_the_simulator_and_no_time_is_judged(site):
    saved = site.work / "run.json"
    options = ["--kernels=3", "--group=2", "--think=1", "--seconds=2", f"--json={saved}"]
    command = [sys.executable, "-m", "benchmarks.classroom", *options]
    ended = subprocess.run(
        command, env=site.env, cwd=ROOT, capture_output=True, text=True, timeout=2 * PATIENCE_SECONDS
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    document = json.loads(saved.read_text())
    parts = {name: part["figures"] for name, part in document["parts"].items()}
    verdicts = {verdict for part in document["parts"].values() for verdict in part["verdicts"].values()}
    assert verdicts == {"PASS", "NOT JUDGED (simulated)"}
    assert ended.stdout.count("\n## ") == ended.stdout.count(" (simulated), at ") == len(parts)
    for name in ("gpushare", "no gpushare"):
        assert (parts[f"{name}: start"]["started"], parts[f"{name}: end"]["differing"]) == (3, [])
    waits = [start["waited_for_memory"] for start in parts["gpushare: start"]["starts"]]
    assert parts["gpushare: start"]["longest_wait"] == max(waits)
    assert max(reading["parked"] for reading in document["memory"]) > 0
    assert all(sample["before"] and not sample["hint_seconds"] for sample in parts["no-hints"]["samples"])
    assert any(sample["hint_seconds"] for sample in parts["hints"]["samples"])
    assert {sample["before"] for sample in parts["time-slicing"]["samples"]} == {None}
    assert len(parts["alone"]["samples"][plan.LONG]) == 3
    assert "Listening" in document["broker_log"]


def test_a_changed_byte_and_a_dead_kernel_are_counted(site):
    site.env["PYTHONPATH"] = str(ROOT)
    kernels = whole, changed, dead = [site.own(Kernel(site, number, False)) for number in range(3)]
    for kernel in kernels:
        kernel.run("from benchmarks.classroom.on_driver import Student\nstudent = Student(4 << 20, 1)")
        kernel.checksum = kernel.evaluate("student.checksum()")
    whole.run("student.evaluate(2)\nstudent.train(2)")
    changed.run("student._gpu.add(student._shards[-1] + 4096, 1, 1)")
    dead.kill()
    report = Report(is_simulated=True)
    arrival.check_data(SimpleNamespace(group=2, patience=PATIENCE_SECONDS), kernels, report)
    assert (report.figures, report.is_sound) == ({"differing": [1], "unread": [2]}, False)


def test_each_cell_is_compared_with_its_own_kind_and_a_failed_one_is_not_hidden():
    def sample(kind, seconds, is_away, error=None):
        return Sample(0, kind, 0, 0, Look("", is_away, 0, 0, 0), None, seconds, error)

    alone = {"a": 0.03, "b": 0.05, plan.LONG: 1.5}
    samples = [sample("a", 0.03, False), sample("b", 0.1, False), sample("a", 0.27, True)]
    figures.conclude(
        "no-hints", [*samples * 34, sample(plan.LONG, 6, True)], alone, True, report := Report(False)
    )
    medians = [report.figures[name]["median"] for name in ("short cells", "found parked", "found awake")]
    assert medians == pytest.approx([2, 9, 1.5])
    assert report.figures["parked_share"] == pytest.approx(1 / 3)
    assert list(report.verdicts.values()) == ["PASS", "PASS", "MISS"]
    figures.conclude(
        "hints", [*samples[:1] * 100, sample("a", None, True, "died")], alone, True, report := Report(False)
    )
    assert list(report.verdicts.values()) == ["WRONG", "MISS", "MISS"]


@pytest.mark.parametrize(
    ("cells", "verdicts"), [(0, {"WRONG"}), (99, {"PASS", "NOT JUDGED (other sizes)"}), (100, {"PASS"})]
)
def test_too_few_cells_are_no_evidence(cells, verdicts):
    samples = [Sample(0, "a", 0, 0, None, None, 0.03)] * cells
    figures.conclude("hints", samples, {"a": 0.03}, True, report := Report(False))
    assert set(report.verdicts.values()) == verdicts


@pytest.mark.parametrize(
    ("settings", "workloads", "expected"),
    [([], "on_torch", True), ([("tolerance", 2)], "on_torch", False), ([], "on_driver", False)],
)
def test_only_pytorch_with_default_settings_is_full_size(settings, workloads, expected):
    options = SimpleNamespace(think=plan.THINK_SECONDS, group=plan.GROUP, set=settings)
    assert is_full_size(plan.fit(H100, 125 * GIB, 115 * GIB, None), options, workloads) == expected


def test_a_trainer_that_stands_still_is_noticed(site):
    site.env["PYTHONPATH"], site.patience = str(ROOT), PATIENCE_SECONDS
    kernel = site.own(Kernel(site, 0, False))
    kernel.run("from benchmarks.parking.on_driver import Trainer\nfrom benchmarks.parking.workloads import *")
    training = Training(site, kernel)
    assert training.await_steps() is None
    os.kill(kernel.pid, signal.SIGSTOP)
    training._patience = 0.5
    assert training.await_steps().endswith("steps in 0.5 s.")


def test_the_class_is_fitted_to_the_card_and_the_host():
    full = plan.fit(H100, 125 * GIB, 115 * GIB, None)
    assert (full.kernels, full.size) == (50, 2 * GIB)
    assert plan.fit(140 * GIB, 500 * GIB, 400 * GIB, None) == full
    assert plan.fit(24 * GIB, 125 * GIB, 115 * GIB, None).kernels == 14
    assert plan.fit(H100, 64 * GIB, 40 * GIB, None).kernels == 20
    with pytest.raises(SetupError, match="too small"):
        plan.fit(H100, 4 * GIB, 3 * GIB, None)
    assert plan.largest_that_fits(full, 77 * GIB, 3 * GIB, 2 * GIB) == 480 * MIB


def test_students_think_and_choose_cells_by_their_seed():
    def turns(seed, student):
        return list(itertools.islice(plan.turns(seed, student, 10), 10_000))

    assert turns(0, 1) == turns(0, 1) != turns(0, 2)
    seconds, kinds = zip(*turns(0, 1), strict=True)
    assert statistics.mean(seconds) == pytest.approx(10, rel=0.05)
    assert kinds.count(plan.LONG) == pytest.approx(300, rel=0.2)
