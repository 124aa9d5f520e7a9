"""Drives a real kernel as a notebook front end does."""

from __future__ import annotations

import ast
import queue
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager
from jupyter_client.provisioning.local_provisioner import LocalProvisioner

from jupyter_gpushare.model.errors import GpushareError

START_SECONDS = 120


class CellFailed(GpushareError):
    """A cell that had to succeed gave an error reply."""


@dataclass
class Cell:
    """What the front end has seen of one cell so far."""

    message_id: str
    submitted: float
    seconds: float | None = None
    """From the request to the reply; None while the cell runs."""
    status: str | None = None
    stream: str = ""
    displays: list[str] = field(default_factory=list)
    result: str | None = None
    error_name: str | None = None
    traceback: list[str] = field(default_factory=list)
    output_complete: bool = False

    @property
    def duration(self) -> float:
        """Of a cell that has ended."""
        assert self.seconds is not None
        return self.seconds

    @property
    def text(self) -> str:
        """What it printed, and then what it displayed."""
        return self.stream + "".join(f"{each}\n" for each in self.displays)

    def take(self, kind: str, content: dict[str, Any]) -> None:
        if kind == "stream":
            self.stream += content["text"]
        elif kind in ("display_data", "update_display_data"):
            self.displays.append(content["data"].get("text/plain", ""))
        elif kind == "execute_result":
            self.result = content["data"]["text/plain"]
        elif kind == "error":
            self.error_name, self.traceback = content["ename"], content["traceback"]
        elif kind == "status" and content["execution_state"] == "idle":
            self.output_complete = True


class Notebook:
    """A kernel of this interpreter, running one cell at a time. It starts in the background."""

    def __init__(self, env: Mapping[str, str], cwd: Path | None = None) -> None:
        # Not in TMPDIR, whose path may be too long for a socket.
        self._folder = tempfile.TemporaryDirectory(prefix="gpushare-kernel-", dir="/tmp")
        self._manager = KernelManager(
            # With no folders to search, "python3" can only mean this interpreter.
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            transport="ipc",
            ip=f"{self._folder.name}/socket",
            connection_file=f"{self._folder.name}/kernel.json",
        )
        self._manager.start_kernel(env=dict(env), cwd=cwd, stdout=subprocess.DEVNULL)
        self.pid = self._read_pid()
        self._client = self._manager.client()
        self._client.start_channels(hb=False)
        self._ready = False

    def __enter__(self) -> Notebook:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, code: str) -> Cell:
        """Start a cell without waiting for it."""
        if not self._ready:
            self._client.wait_for_ready(timeout=START_SECONDS)
            self._ready = True
        submitted = time.perf_counter()
        return Cell(self._client.execute(code, allow_stdin=False, stop_on_error=False), submitted)

    def complete(self, text: str) -> Cell:
        """Ask for completions, as Tab does, without waiting. The request is followed as a cell is."""
        submitted = time.perf_counter()
        return Cell(self._client.complete(text), submitted)

    @property
    def replies(self) -> Any:
        """The ZeroMQ socket that they come by, for waiting on many kernels at once."""
        return self._client.shell_channel.socket

    def poll(self, cell: Cell, timeout: float) -> bool:
        """Collect the cell's messages for at most `timeout` seconds, and say whether it has ended."""
        deadline = time.perf_counter() + timeout
        try:
            while cell.status is None:
                reply = self._client.get_shell_msg(timeout=max(deadline - time.perf_counter(), 0))
                if reply["parent_header"].get("msg_id") == cell.message_id:
                    cell.seconds = time.perf_counter() - cell.submitted
                    cell.status = reply["content"]["status"]
        except queue.Empty:
            pass
        try:
            while not cell.output_complete:
                message = self._client.get_iopub_msg(timeout=max(deadline - time.perf_counter(), 0))
                if message["parent_header"].get("msg_id") == cell.message_id:
                    cell.take(message["msg_type"], message["content"])
        except queue.Empty:
            pass
        return cell.status is not None and cell.output_complete

    def wait(self, cell: Cell, timeout: float = 60) -> Cell:
        """Wait for the cell to end, well or badly."""
        if not self.poll(cell, timeout):
            fate = "is still running" if self._manager.is_alive() else "lost its kernel"
            raise TimeoutError(f"The cell {fate} after {timeout} s. Its output: {cell.stream!r}")
        return cell

    def run(self, code: str, timeout: float = 60) -> Cell:
        """Run a cell that must succeed."""
        return self.succeeded(self.submit(code), timeout)

    def succeeded(self, cell: Cell, timeout: float = 60) -> Cell:
        """Wait for a cell that must succeed."""
        if self.wait(cell, timeout).status != "ok":
            raise CellFailed("\n".join([cell.stream, *cell.traceback]).strip())
        return cell

    def evaluate(self, code: str, timeout: float = 60) -> Any:
        """Run a cell whose last expression gives a Python literal, and return that value."""
        result = self.run(code, timeout).result
        return None if result is None else ast.literal_eval(result)

    def interrupt(self) -> None:
        self._manager.interrupt_kernel()

    def restart(self) -> None:
        self._manager.restart_kernel()
        self.pid, self._ready = self._read_pid(), False

    def kill(self) -> None:
        """With its children, and without waiting. It must still be closed."""
        if self._manager.has_kernel:
            self._manager.signal_kernel(signal.SIGKILL)

    def close(self, now: bool = True) -> None:
        """Kill the kernel, or with `now=False` ask it to leave first."""
        self._client.stop_channels()
        if self._manager.has_kernel:
            self._manager.shutdown_kernel(now=now)
        self._folder.cleanup()

    def _read_pid(self) -> int:
        provisioner = self._manager.provisioner
        assert isinstance(provisioner, LocalProvisioner)
        assert provisioner.pid is not None
        return int(provisioner.pid)
