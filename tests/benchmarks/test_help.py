import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks import self_join
from benchmarks.common import machine
from jupyter_gpushare.model.errors import SetupError

ROOT = Path(__file__).parents[2]
NAMES = [
    "attach",
    "classroom",
    "interference",
    "jobs",
    "overheads",
    "parking",
    "prediction",
    "profiling",
    "scale",
    "self_join",
    "soak",
    "tolerance",
    "verdicts",
    "viewers",
]


@pytest.mark.parametrize("name", NAMES)
def test_asking_for_help_measures_nothing(name):
    command = [sys.executable, "-m", f"benchmarks.{name}", "--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60, check=True)
    assert done.stdout.startswith(f"usage: python -m benchmarks.{name} ")


@pytest.mark.parametrize(
    ("words", "status", "reason"),
    [
        ("verdicts --each nan", 2, "a positive number"),
        ("jobs --size abc", 2, "is not a size"),
        ("soak --json missing/run.json", 2, "a folder that exists"),
        *(
            (f"{name} --replay other.json", 1, "did not save it")
            for name in ("verdicts", "prediction", "profiling")
        ),
    ],
)
def test_bad_input_is_refused_with_the_reason(words, status, reason, site):
    (site.work / "other.json").write_text('{"options": {}}')
    command, env = (
        [sys.executable, "-m", *f"benchmarks.{words}".split()],
        site.env | {"PYTHONPATH": str(ROOT)},
    )
    done = subprocess.run(command, cwd=site.work, env=env, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False)
    assert reason in done.stderr


def test_self_join_says_that_it_needs_a_gpu(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["self_join"])
    monkeypatch.setattr(machine, "read_once", lambda: SimpleNamespace(gpus=(), problems=["No driver."]))
    with pytest.raises(SetupError, match="needs an NVIDIA GPU"):
        self_join.main()
