import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.common.report import Report
from benchmarks.jobs.__main__ import judge
from tests.site import GPUSHARE, PATIENCE_SECONDS


def test_it_runs_on_the_simulator_and_judges_no_time(tmp_path):
    options = ["--jobs=2", "--seconds=1.5", f"--limit={PATIENCE_SECONDS}", f"--json={tmp_path / 'run.json'}"]
    command = [*GPUSHARE, "simulate", "--", sys.executable, "-m", "benchmarks.jobs", *options]
    ended = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=2 * PATIENCE_SECONDS
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    document = json.loads((tmp_path / "run.json").read_text())
    assert list(document["verdicts"].values()) == ["PASS", "NOT JUDGED (simulated)"]
    assert document["figures"]["beside"]


@pytest.mark.parametrize(("worst", "verdict"), [(1.2, "PASS"), (1.21, "MISS")])
def test_one_slow_cell_misses_the_target(worst, verdict):
    judge([1] * 99 + [worst], True, report := Report(False))
    assert list(report.verdicts.values()) == [verdict]
