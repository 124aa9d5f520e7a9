import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.interference import readme, targets
from benchmarks.interference.figures import Window
from benchmarks.interference.results import BackgroundAlone, BackgroundRun, Results
from jupyter_gpushare.model.errors import UsageError

ROOT = Path(__file__).parents[2]
STEPS, LEAD_IN = list(range(21)), Window(0, 5, [])


def run_of(mode, gpu="Test card", rested=None, **cells):
    """The cell takes 1 s alone in its own process, and 0.5 s in the one that the run began with."""
    runs = {
        name.replace("_", "-"): BackgroundRun(
            STEPS, {"infer": Window(5, 20, [seconds], alone_seconds=[1])}, LEAD_IN, rested or {}
        )
        for name, seconds in cells.items()
    }
    paces = {name: BackgroundAlone(STEPS, LEAD_IN) for name in runs}
    return Results({"GPU": gpu}, {}, {"infer": Window(0, 1, [0.5])}, paces, {mode: runs})


def judged(results, words):
    [row] = [each for each in targets.judge_mode(results, "gpushare") if words in each.figure]
    return row.value, row.outcome


def test_each_row_has_its_own_cells_and_none_is_clamped():
    results = run_of("gpushare", rested={"infer": 1.1}, resnet=0.8, graph=1.25, long_launch=4)
    assert judged(results, "Median slowdown, geometric") == (pytest.approx(1), "PASS")
    assert judged(results, "long graph") == (1.25, "MISS")
    assert judged(results, "after a rest") == (1.1, "PASS")
    assert judged(results, "Least median") == (0.8, "MISS")
    assert judged(run_of("gpushare", resnet=1), "after a rest") == (None, "n/a")


def test_a_later_run_replaces_only_what_it_repeats():
    results = run_of("gpushare", resnet=2, graph=3)
    results.failed["gpushare, jax"] = "It ran out of memory."
    results.merge(run_of("gpushare", graph=1, jax=1))
    assert [pair.median_slowdown for pair in results.pairs("gpushare")] == [2, 1, 1]
    assert not results.failed
    assert judged(results, "Median slowdown against") == (None, "n/a")
    results.merge(run_of("time-slicing", resnet=9))
    assert judged(results, "Median slowdown against") == (pytest.approx(16 ** (1 / 3)), "MISS")
    with pytest.raises(UsageError, match="cannot be merged"):
        results.merge(run_of("mps", gpu="Another card", resnet=1))
    stand_ins = run_of("mps", resnet=1)
    stand_ins.machine["workloads"] = "stand-ins"
    with pytest.raises(UsageError, match="workloads: the real ones, and stand-ins"):
        results.merge(stand_ins)


def test_the_readme_gets_its_table_and_chart_from_a_run(tmp_path):
    (tmp_path / readme.CHART).parent.mkdir(parents=True)
    (tmp_path / "README.md").write_text(before := (ROOT / "README.md").read_text())
    results = run_of("gpushare", resnet=1.5, long_launch=4)
    readme.update(results, tmp_path)
    after = (tmp_path / "README.md").read_text()
    assert "| gpushare, with default settings | 1.50 | 1.50 | 1.50 | 1.00 |" in after
    assert "the median is 4.00" in after
    assert readme.SECTION.sub("", after) == readme.SECTION.sub("", before)
    assert "infer + resnet" in (tmp_path / readme.CHART).read_text()
    results.merge(run_of("time-slicing", resnet=9))
    assert "a noisier comparison, gpushare's median is 3.00" in readme.section(results)
    results.merge(run_of("time-slicing", graph=2))
    with pytest.raises(UsageError, match="Only one of time-slicing and gpushare"):
        readme.update(results, tmp_path)


def test_a_background_that_fails_costs_no_other(site):
    script = """
import dataclasses, sys
from benchmarks.interference import __main__, stand_ins
stand_ins.STAND_INS["resnet"] = dataclasses.replace(stand_ins.STAND_INS["resnet"], setup="1 / 0")
sys.exit(__main__.main())
"""
    options = "--stand-ins --modes gpushare --foregrounds explore --backgrounds resnet,graph --seconds 0.2"
    saved = site.work / "run.json"
    command = [sys.executable, "-c", script, *options.split(), "--rest-seconds", "1", "--json", str(saved)]
    done = subprocess.run(command, env=site.env, cwd=ROOT, capture_output=True, text=True, timeout=240)
    assert (done.returncode, "gpushare, resnet: FAILED" in done.stdout) == (1, True), done.stderr
    results = Results.load(saved)
    assert list(results.failed) == ["gpushare, resnet"]
    assert [pair.name for pair in results.pairs("gpushare")] == list(results.rested("gpushare"))
    assert len(results.shared["gpushare"]["graph"].windows["explore"].breaks) == 2
