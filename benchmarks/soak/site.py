"""The machine under test: its GPUs, settings, private broker and ballast."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

import psutil

from benchmarks.interference.machine import find_gpu
from benchmarks.soak.disk import Disk
from jupyter_gpushare.cli.launch.simulate import private_broker
from jupyter_gpushare.client.calls import call
from jupyter_gpushare.client.discovery import find_broker, stop_broker
from jupyter_gpushare.model.config.settings import FILE_STEM
from jupyter_gpushare.model.errors import BrokerError, SetupError
from jupyter_gpushare.model.host.paths import RUNTIME_VARIABLE, log_path
from jupyter_gpushare.model.protocol.messages import Act, Done, GetStatus, StatusReply
from jupyter_gpushare.model.status.snapshot import Status
from jupyter_gpushare.simulator.machine import MAX_GPUS, SimulatedMachine

ROOT = Path(__file__).parents[2]
MIB = 1 << 20
# A real driver takes some tens of MiB as it pleases, which must not decide who fits.
SIMULATED_UNIT, REAL_UNIT = 16 * MIB, 192 * MIB
# So that queues form, and turns pass, within seconds.
SETTINGS = {"slots_per_gpu": 2, "memory_turn_seconds": 1, "aging_seconds": 2}
NOT_INHERITED = ("PYTHONSTARTUP", "PYTEST_CURRENT_TEST", "CUDA_MPS_", "CUDA_VISIBLE_DEVICES")


class Site(contextlib.ExitStack):
    def __init__(self, real_gpu: int | None) -> None:
        super().__init__()
        self.folder, inherited = self.enter_context(private_broker())
        self.runtime = Path(inherited[RUNTIME_VARIABLE])
        self.runtime.mkdir(mode=0o700)
        (self.folder / f"{FILE_STEM}.json").write_text(json.dumps({"GpuShare": SETTINGS}))
        self.env = {
            **{name: value for name, value in inherited.items() if not name.startswith(NOT_INHERITED)},
            "JUPYTER_CONFIG_DIR": str(self.folder),
            "JUPYTER_CONFIG_PATH": str(self.folder),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), inherited.get("PYTHONPATH")])),
        }
        self.disk: Disk | None = None
        self.machine: SimulatedMachine | None = None
        self.doomed: list[str] = []
        """The GPUs that only one victim uses, the present one first."""
        if real_gpu is None:
            self.disk = Disk(self.runtime)
            self.callback(self.disk.close)
            self.machine = SimulatedMachine(self.folder, MAX_GPUS, 1024 * MIB)
            self.env = self.machine.environment(self.env)
            self.gpu, *self.doomed = self.machine.uuids
            self.unit, self.description = SIMULATED_UNIT, {"GPU": "simulated", "full disk": str(self.disk)}
        else:
            self.unit, (self.gpu, self.description) = REAL_UNIT, find_gpu(real_gpu)
        self.callback(stop_broker, self.runtime)
        self.ballast: subprocess.Popen[str] | None = None

    def fill(self, room: int) -> None:
        command = [sys.executable, "-m", "benchmarks.soak.ballast", str(room)]
        env, pipe = {**self.env, "CUDA_VISIBLE_DEVICES": self.gpu}, subprocess.PIPE
        self.ballast = self.enter_context(
            subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True)
        )
        if not (self.ballast.stdout and self.ballast.stdout.readline()):
            raise SetupError("The card could not be filled.")

    def broker(self) -> psutil.Process | None:
        """By its socket, which names it even while it is stopped, or had no room to write its number."""
        with contextlib.suppress(BrokerError, psutil.NoSuchProcess):
            if connection := find_broker(self.runtime):
                with connection:
                    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                return psutil.Process(struct.unpack("3i", credentials)[0])
        return None

    def status(self) -> Status:
        return call(self._connect(), GetStatus(), StatusReply).status

    def park(self, kernel_id: str, seconds: float) -> str:
        return call(self._connect(), Act(kernel_id, "park"), Done, seconds).outcome

    def processes(self) -> list[psutil.Process]:
        """All that the soak has started, and all that they have, but for the ballast."""
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get(RUNTIME_VARIABLE) == str(self.runtime)
            and not (self.ballast and process.pid == self.ballast.pid)
        ]

    def log(self) -> str:
        path = log_path(self.runtime)
        return path.read_text(errors="replace") if path.exists() else ""

    def describe(self) -> str:
        try:
            status = self.status()
        except BrokerError as error:
            return f"No status: {error}"
        return "\n".join(
            map(repr, (*(g for g in status.gpus if g.uuid == self.gpu), *status.kernels, *status.queue))
        )

    def _connect(self) -> socket.socket:
        if connection := find_broker(self.runtime):
            return connection
        raise BrokerError("No broker is running.")
