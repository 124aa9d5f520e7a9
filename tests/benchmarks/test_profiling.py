import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import prediction, verdicts
from jupyter_gpushare.nvidia.nvml import Activity
from jupyter_gpushare.profiling.analyse.prediction import Forecast
from jupyter_gpushare.profiling.report.result import Profile
from tests.profiling.recordings import recording
from tests.site import PATIENCE_SECONDS, Site

ROOT = Path(__file__).parents[2]


def test_prediction_measures_its_pairs_and_replays_them(site):
    def run(*options):
        command = [sys.executable, "-m", "benchmarks.prediction", *map(str, options)]
        return subprocess.run(
            command, env=site.env, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    saved = site.work / "samples.json"
    printed = run("--stand-ins", "--each", 0.05, "--json", saved)
    samples = json.loads(saved.read_text())
    assert (list(samples["profiles"]), len(samples["pairs"])) == (["chatty", "batched", "heavy"], 4)
    replayed = run("--replay", saved)
    assert ("Of 4 pairs" in replayed, "the target of 25% is" in replayed) == (True, True)
    assert printed.endswith(replayed)


def test_a_verdict_that_is_wrong_or_missing_is_not_counted():
    saved = json.loads(Profile(recording({}, activity=Activity(100, None, 97, 94, 23))).as_json())
    expected = {"right": "compute", "wrong": "launch", "missing": "compute"}
    lines = verdicts.report({"expected": expected, "profiles": {"right": saved, "wrong": saved}}).splitlines()
    assert lines[1].split() == ["right", "compute", "compute", "unknown"]
    assert lines[-1] == "1 of 3 are right."


@pytest.mark.parametrize(
    ("neighbours", "has_all_pairs", "ending"),
    [
        (["right", "right", "vague"], True, "is 0%: the target of 25% is met."),
        (["right", "wrong", "vague"], True, "is 50%: the target of 25% is missed."),
        (["right", "vague", "vague"], True, "is n/a: the target of 25% is missed."),
        (["right", "right", "crashed"], True, "some pairs were not measured."),
        (["right"], False, "some pairs were not measured."),
    ],
)
def test_pairs_with_no_figure_count_against_the_target(neighbours, has_all_pairs, ending, monkeypatch):
    figures = {"cell": None, "right": 2, "wrong": 3, "vague": None}
    monkeypatch.setattr(prediction, "forecast", lambda _, other: Forecast("", "", figures[other.series.name]))
    text = prediction.report(
        {
            "profiles": {name: json.loads(Profile(recording({}, name)).as_json()) for name in figures},
            "alone": {"cell": [1]},
            "pairs": [{"workload": "cell", "neighbour": name, "seconds": [2]} for name in neighbours],
            "has_all_pairs": has_all_pairs,
        }
    )
    assert text.endswith(ending)
    rows = text.splitlines()[1 : 1 + len(neighbours)]
    assert ["not measured" in row for row in rows] == [name == "crashed" for name in neighbours]


def test_the_notebook_gets_the_chosen_gpu_and_its_failure_and_a_hang_up_are_not_lost():
    script = """
import nbformat, runpy
cell = nbformat.v4.new_code_cell("import os; raise OSError(os.environ['CUDA_VISIBLE_DEVICES'])")
nbformat.read = lambda *_, **__: nbformat.v4.new_notebook(cells=[cell])
runpy.run_module("benchmarks.profiling", run_name="__main__")
"""
    with Site(gpus=2) as site:
        saved = site.work / "run.json"
        command = [sys.executable, "-c", script, "--stand-ins", "--gpu=1", f"--json={saved}"]
        with subprocess.Popen(command, env=site.env, cwd=ROOT, stdout=subprocess.PIPE, text=True) as run:
            assert any("warmed up" in line for line in run.stdout)
            run.send_signal(signal.SIGHUP)
            run.communicate(timeout=PATIENCE_SECONDS)
        assert run.returncode == 128 + signal.SIGINT
        command = [sys.executable, "-m", "benchmarks.profiling", f"--replay={saved}"]
        replayed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert replayed.returncode == 1
        assert replayed.stderr.endswith(f"failed: OSError: {site.machine.uuids[1]}\n")
