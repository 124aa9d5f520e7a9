"""`jupyter gpushare top`, in a real pseudo-terminal."""

import io
import re
import termios

import pexpect
import pytest
from rich.console import Console

from jupyter_gpushare.cli.monitor.top_screen import draw
from jupyter_gpushare.model.status.snapshot import GpuStatus, KernelStatus, Status
from tests.cli.commands import output
from tests.kernel.frontend import loaded_kernel
from tests.site import GPUSHARE, START_CUDA, TRAIN


def test_it_follows_a_kernel_and_gives_the_terminal_back(site):
    kernel = loaded_kernel(site, JPY_SESSION_NAME="/home/[red]x\x1b[2J.ipynb")
    options = {"env": site.env | {"TERM": "xterm", "COLUMNS": "120"}, "encoding": "utf-8", "timeout": 30}
    with pexpect.spawn(GPUSHARE[0], [*GPUSHARE[1:], "top"], **options) as top:
        top.expect("Simulated GPU.*No kernel is attached")
        assert site.status() is None
        assert not termios.tcgetattr(top.child_fd)[3] & termios.ECHO
        kernel.submit(f"%gpushare attach\n{START_CUDA}\n{TRAIN}")
        top.expect(re.escape("[red]x?[2J.ipynb") + r"[^\n]*running[^\n]*[ m][1-9]\d*% ")
        top.send("q")
        top.expect_exact("\x1b[?1049l")
        top.expect(pexpect.EOF)
        assert termios.tcgetattr(top.child_fd)[3] & termios.ECHO
        assert top.wait() == 0


def test_in_a_pipe_it_prints_once(site):
    assert output(site.command("top")) == output(site.command("status"))


@pytest.mark.parametrize("width", [80, 140])
def test_a_crowd_with_unknown_readings_fits_the_screen(width):
    unknown = dict.fromkeys(["memory_used", "utilization", "gpu_seconds", "yielded_seconds", "launches"])
    same = {"user": "u", "gpus": (0,), "priority": "low", "memory_parked": 0, "gated": True, "pids": ()}
    rows = tuple(
        KernelStatus(f"k{n}", n, notebook="long" * 50, state=state, long_running=False, **same, **unknown)
        for n, state in enumerate(["idle"] * 99 + ["yielding"])
    )
    console = Console(file=io.StringIO(), width=width, height=24)
    console.print(draw(Status((GpuStatus(0, "GPU-0", "Some card"),), rows), [], console.size))
    text = console.file.getvalue()
    assert len(text.splitlines()) <= 24
    assert "n/a of n/a  card busy n/a" in text
    assert not re.search(r"\b0(%| MiB| s)", text)
    assert re.search(r"longlong.* u .* yielding n/a", text)
    assert "82 more kernels" in text
