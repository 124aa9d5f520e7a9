import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.parking.oversubscribed import plan
from jupyter_gpushare.model.errors import SetupError
from tests.site import GPUSHARE, PATIENCE_SECONDS

GIB = 1 << 30


def test_every_part_runs_on_the_simulator_and_judges_no_time(tmp_path):
    counts = ["--rounds=1", "--kernels=2", "--cells=4", "--parks=2", f"--json={tmp_path / 'run.json'}"]
    command = [*GPUSHARE, "simulate", "--", sys.executable, "-m", "benchmarks.parking", *counts]
    ended = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=2 * PATIENCE_SECONDS
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    document = json.loads((tmp_path / "run.json").read_text())
    for part in ("speed", "oversubscribed"):
        assert set(document[part]["verdicts"].values()) == {"PASS", "NOT JUDGED (simulated)"}
    assert document["oversubscribed"]["figures"]["survivors"] == 1
    assert document["training"]["verdicts"]["the same bits as a run with no gate"] == "PASS"


def test_the_kernels_are_fitted_to_the_card_and_the_host():
    full = plan(12, 10 * GIB, gpu_room=72 * GIB, host_ram=110 * GIB)
    assert (full.size, full.resident, full.room, full.host_budget) == (10 * GIB, 7, 72 * GIB, 70 * GIB)
    assert plan(12, 10 * GIB, gpu_room=132 * GIB, host_ram=110 * GIB).room == 75 * GIB
    small = plan(12, 10 * GIB, gpu_room=72 * GIB, host_ram=20 * GIB)
    assert (small.room // small.size, small.host_budget <= 20 * GIB) == (7, True)
    with pytest.raises(SetupError, match="Too little"):
        plan(12, 10 * GIB, gpu_room=72 * GIB, host_ram=0)
