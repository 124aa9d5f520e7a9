"""A machine for one test: simulated GPUs, and real kernels, programs and a broker on them."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import msgspec

from jupyter_gpushare.cli.notebook import Notebook
from jupyter_gpushare.client.calls import BrokerLeft, call
from jupyter_gpushare.client.discovery import find_broker, stop_broker
from jupyter_gpushare.model.host.paths import private_variables
from jupyter_gpushare.model.protocol.messages import GetStatus, StatusReply
from jupyter_gpushare.simulator.machine import SimulatedMachine

GPUSHARE = [sys.executable, "-m", "jupyter_gpushare"]
START_CUDA = "from jupyter_gpushare.simulator.program import Gpu\ngpu = Gpu()"
TRAIN = "while True: gpu.spin(0.002)"
# Only keeps a failure from hanging. On two busy cores, JupyterLab alone can take over 30 s to open.
PATIENCE_SECONDS = 120
# Jupyter picks a kernel's ports well before the kernel binds them, so servers side by side can collide.
KERNELS_WITHOUT_PORTS = {"KernelManager": {"transport": "ipc"}}


def eventually(condition, seconds=PATIENCE_SECONDS):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(0.02)
    return value


class Site:
    def __init__(self, settings=None, **machine):
        # Pytest's own folders are too deep for a socket.
        self.folder = Path(tempfile.mkdtemp(prefix="gpushare-test-", dir="/tmp"))
        self.runtime, self.config, self.work = (self.folder / name for name in ("run", "config", "work"))
        for folder in (self.runtime, self.config, self.work):
            folder.mkdir(mode=0o700)
        self.machine = SimulatedMachine(self.folder, **machine)
        foreign = ("JUPYTER_", "JPY_", "IPYTHON", "PYTHONSTARTUP")
        self.env = self.machine.environment(
            {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
        )
        self.env |= {
            **private_variables(self.runtime),
            "JUPYTER_CONFIG_DIR": str(self.config),
            "JUPYTER_RUNTIME_DIR": str(self.folder / "jupyter"),
            "IPYTHONDIR": str(self.folder / "ipython"),
        }
        (self.config / "jupyter_config.json").write_text(json.dumps(KERNELS_WITHOUT_PORTS))
        if settings:
            (self.config / "jupyter_gpushare_config.json").write_text(json.dumps({"GpuShare": settings}))
        self._cleanup, self._scripts = contextlib.ExitStack(), []

    def bare_kernel(self, **env):
        """A kernel that has run nothing. It starts in the background."""
        return self._cleanup.enter_context(Notebook(self.env | env, cwd=self.work))

    def kernels(self, *attach_options, cuda=True):
        """A kernel for each line of options, attached, and with `gpu` ready. Each has its `id`."""
        kernels = [self.bare_kernel() for _ in attach_options]
        for kernel, options in zip(kernels, attach_options, strict=True):
            kernel.run(f"%load_ext jupyter_gpushare\n%gpushare attach {options}")
            pid = kernel.evaluate(f"{START_CUDA if cuda else ''}\nimport os\nos.getpid()")
            [kernel.id] = [row["id"] for row in self.status()["kernels"] if row["pid"] == pid]
            kernel.pid = pid
        return kernels

    def command(self, *words, **env):
        """Runs `jupyter gpushare WORDS` to its end."""
        return subprocess.run(
            [*GPUSHARE, *words],
            env=self.env | env,
            cwd=self.work,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )

    def start(self, command, **env):
        """A program in the background, killed with all its children when the test ends."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen(
            command, env=self.env | env, cwd=self.work, text=True, start_new_session=True, **pipes
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(_kill_group, process.pid)
        return process

    def script(self, code, *attach_options, **env):
        """Python code in the background under `jupyter gpushare run`, with `gpu` ready."""
        program = f"{START_CUDA}\n{textwrap.dedent(code)}"
        command = [*GPUSHARE, "run", *attach_options, "--", sys.executable, "-uc", program]
        self._scripts.append(self.start(command, **env))
        return self._scripts[-1]

    def end_scripts(self):
        """On a shared site, one that a failed test left behind would fail the later tests too."""
        while self._scripts:
            _kill_group(self._scripts.pop().pid)

    def status(self):
        """The document of `status --json`, or None while no broker runs."""
        with contextlib.suppress(BrokerLeft):
            if connection := find_broker(self.runtime):
                return msgspec.json.decode(
                    msgspec.json.encode(call(connection, GetStatus(), StatusReply).status)
                )
        return None

    def row(self, kernel):
        """The status row of a kernel or a script, or an empty one."""
        rows = (self.status() or {}).get("kernels", [])
        return next((row for row in rows if kernel.pid in row["pids"]), {})

    def await_state(self, kernel, state):
        eventually(lambda: self.row(kernel).get("state") == state)

    def close(self):
        self._cleanup.close()
        stop_broker(self.runtime)
        shutil.rmtree(self.folder, ignore_errors=True)


def _kill_group(leader):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)
