"""A machine for one test: simulated GPUs, and real kernels, programs and a broker on them."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import time

import msgspec

from jupyter_gpushare.client.calls import BrokerLeft
from jupyter_gpushare.rig.broker import NoBroker
from jupyter_gpushare.rig.kernels import Rig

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


class Site(Rig):
    def __init__(self, settings=None, **machine):
        super().__init__(("JUPYTER_", "JPY_", "IPYTHON"))
        self.work = self.folder / "work"
        self.work.mkdir(mode=0o700)
        self.machine = self.simulate(**machine)
        self.env |= {
            "JUPYTER_RUNTIME_DIR": str(self.folder / "jupyter"),
            "IPYTHONDIR": str(self.folder / "ipython"),
        }
        (self.config / "jupyter_config.json").write_text(json.dumps(KERNELS_WITHOUT_PORTS))
        if settings:
            self.configure(settings)
        self._scripts = []

    def bare_kernel(self, **env):
        """A kernel that has run nothing, with the site's one IPython profile. It starts in the background."""
        return self.kernel(self.work, **{"IPYTHONDIR": self.env["IPYTHONDIR"]} | env)

    def kernels(self, *attach_options, cuda=True):
        """A kernel for each line of options, attached, and with `gpu` ready. Each has its `id`."""
        kernels = [self.bare_kernel() for _ in attach_options]
        for kernel, options in zip(kernels, attach_options, strict=True):
            kernel.run(f"%load_ext jupyter_gpushare\n%gpushare attach {options}")
            kernel.run(f"{START_CUDA if cuda else ''}\nimport os")
            [kernel.id] = [row.id for row in self.snapshot().kernels if row.pid == kernel.pid]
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
        self.enter_context(process)
        self.callback(_kill_group, process.pid)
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
        with contextlib.suppress(NoBroker, BrokerLeft):
            return msgspec.json.decode(msgspec.json.encode(self.snapshot()))
        return None

    def row(self, kernel):
        """The status row of a kernel or a script, or an empty one."""
        rows = (self.status() or {}).get("kernels", [])
        return next((row for row in rows if kernel.pid in row["pids"]), {})

    def await_state(self, kernel, state):
        eventually(lambda: self.row(kernel).get("state") == state)


def _kill_group(leader):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)
