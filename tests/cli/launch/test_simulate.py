"""`jupyter gpushare simulate` and `demo`"""

import json
import re
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.cli.commands import failure, output
from tests.site import GPUSHARE, eventually

ATTACH_AND_WAIT = """
import os, sys, jupyter_gpushare
jupyter_gpushare.attach()
print(jupyter_gpushare.status().broker.pid, os.environ["JUPYTER_GPUSHARE_RUNTIME_DIR"], flush=True)
sys.exit(int(input()))
"""


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_options_shape_the_machine(site):
    options = ["--gpus", "3", "--memory", "2 gib"]
    result = site.command("simulate", *options, "--", *GPUSHARE, "status", "--json", CUDA_VISIBLE_DEVICES="")
    gpus = json.loads(output(result))["gpus"]
    assert [(gpu["name"], gpu["memory_total"]) for gpu in gpus] == 3 * [("Simulated GPU", 2 << 30)]


@pytest.mark.parametrize("is_terminated", [False, True], ids=["exit", "terminated"])
def test_it_returns_the_programs_status_and_leaves_nothing_behind(site, is_terminated):
    program = site.start([*GPUSHARE, "simulate", "--", sys.executable, "-c", ATTACH_AND_WAIT])
    broker, runtime = program.stdout.readline().split()
    assert Path(runtime).is_dir()
    if is_terminated:
        program.terminate()
    else:
        program.communicate("5\n")
    assert program.wait() == (128 + signal.SIGTERM if is_terminated else 5)
    assert not Path(runtime).parent.exists()
    eventually(lambda: has_ended(int(broker)))
    assert list(site.runtime.iterdir()) == []


def test_a_missing_program_is_named(site):
    result = site.command("simulate", "--", "no-such-program")
    assert "'no-such-program'" in failure(result)
    assert result.returncode == 127


def test_the_demo_says_that_it_is_simulated_and_prints_each_run(site):
    text = output(site.command("demo"))
    assert text.startswith("Using the simulator")
    assert "These figures are simulated" in text
    for situation in ("alone", "beside training, without gpushare", "beside training, with gpushare"):
        assert re.search(rf"^{situation} +(\d+ ){{7}} +\d+ ms +\d+\.\d\dx$", text, re.MULTILINE), text
    assert list(site.runtime.iterdir()) == []
