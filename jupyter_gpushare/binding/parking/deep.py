"""The kernel's side of deep parking: starts a keeper, and tells it when the GPU is needed again."""

import contextlib
import itertools
import os
import select
import subprocess
import threading
import time
from collections.abc import Callable

from jupyter_gpushare.binding.environment import TICKET
from jupyter_gpushare.gate.loader import Gate
from jupyter_gpushare.model.errors import CellCancelled
from jupyter_gpushare.model.host.programs import python_command
from jupyter_gpushare.model.protocol.memory import HAZARDS, WHY_NOT_MOVED
from jupyter_gpushare.model.protocol.messages import Checkpoint
from jupyter_gpushare.nvidia.driver import started_devices

POLL_SECONDS = 0.05
KEEPER_POLL_MILLISECONDS = 100
QUIET_WITHIN_SECONDS = 5
# The cell that asked may go on to use the GPU, and without a gate nothing would show it.
REST_OF_CELL_SECONDS = 2
# After so many have died, the next is started for a cell, or after a pause.
KEEPERS_IN_A_ROW = 3
KEEPER_PAUSE_SECONDS = 10
KEEPER_FAILED = "its helper process failed"


class DeepParking:
    """One stay, from the broker's order until the kernel runs again."""

    def __init__(
        self, kernel: str, gate: Gate | None, order: Checkpoint, decline: Callable[[str], None]
    ) -> None:
        self._kernel, self._gate, self._order, self._decline = kernel, gate, order, decline
        self._is_wanted = False
        self._held: str | None = None
        """None for as long as no keeper can have locked this process."""
        self._was_saved = False
        self._asked = threading.Event()
        self._failure: str | None = None
        self._settled = threading.Event()
        self.is_over = self.has_stopped_a_cell = False
        self.cell_may_use_gpu = False

    def begin(self) -> None:
        threading.Thread(target=self._run, name="gpushare-keeper", daemon=True).start()

    def end(self) -> str | None:
        """Waits for the kernel to be restored. If the driver has failed to, the cause."""
        self._failure = None
        self._settled.clear()
        self._is_wanted = True
        self._asked.set()
        try:
            while not self.is_over and not self._settled.wait(POLL_SECONDS):
                pass
        except KeyboardInterrupt:
            raise CellCancelled("Cancelled while it waited for room to wake. The cell has not run.") from None
        finally:
            self._is_wanted = False
        return self._failure

    def _run(self) -> None:
        try:
            if obstacle := self._obstacle():
                self._decline(obstacle)
                return
            try:
                self._follow_keepers()
            finally:
                if self._gate:
                    self._gate.resume()
        finally:
            self.is_over = True
            self._settled.set()

    def _obstacle(self) -> str | None:
        if started_devices() is None:
            return "it has not started CUDA"
        if self._gate is None:
            return None
        if excluded := self._gate.hazards() - {"bypass"}:
            return f"{HAZARDS[min(excluded)]}, which the driver's checkpoint excludes"
        deadline = time.monotonic() + QUIET_WITHIN_SECONDS
        while self._gate.is_busy() and time.monotonic() < deadline and not self._is_wanted:
            time.sleep(POLL_SECONDS)
        if self._gate.is_capturing():
            return WHY_NOT_MOVED["capturing"]
        return WHY_NOT_MOVED["busy"] if self._gate.is_busy() or not self._gate.stand_aside() else None

    def _follow_keepers(self) -> None:
        """Nobody else would ever unlock this process, so this does not give up."""
        for deaths in itertools.count(1):
            if self._follow_keeper():
                return
            if self._held is None:
                self._decline(KEEPER_FAILED)
                return
            if deaths % KEEPERS_IN_A_ROW == 0:
                self._asked.clear()
                self._failure = KEEPER_FAILED
                self._settled.set()
                self._asked.wait(KEEPER_PAUSE_SECONDS)

    def _follow_keeper(self) -> bool:
        """False if it died without a word. Its successor is told to save nothing, and takes over."""
        from jupyter_gpushare.binding.parking import checkpointer  # It imports NVML.

        arguments = self._kernel, str(os.getpid()), str(self._order.host_headroom), self._held or "null"
        environment = {name: value for name, value in os.environ.items() if name != TICKET}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        command = python_command(checkpointer.__name__, *arguments)
        # In a session of its own, so that the kernel's interrupts do not end it.
        with (
            contextlib.suppress(OSError),
            subprocess.Popen(command, env=environment, start_new_session=True, bufsize=0, **pipes) as process,  # type: ignore[call-overload]
        ):
            saved_at = float("inf")
            news = select.poll()  # A kernel may have more files open than `select` can take.
            news.register(process.stdout, select.POLLIN)
            while True:
                with contextlib.suppress(BrokenPipeError):
                    process.stdin.write(
                        checkpointer.WANTED if self._is_needed(saved_at) else checkpointer.UNWANTED
                    )
                if not news.poll(KEEPER_POLL_MILLISECONDS):
                    continue
                if not (line := process.stdout.readline()):
                    return False
                word, _, detail = line.decode(errors="replace").strip().partition(" ")
                if word == checkpointer.LOCKING:
                    self._held = "{}"
                elif word == checkpointer.SAVED:
                    self._held, self._was_saved, saved_at = detail, True, time.monotonic()
                elif word == checkpointer.STUCK:
                    self._failure, saved_at = detail, float("inf")
                    self._settled.set()
                    self._decline(detail)  # Or a wake that the broker was asked for would never end.
                elif word in (checkpointer.DECLINED, checkpointer.RESTORED):
                    if not self._was_saved:
                        self._decline(detail or KEEPER_FAILED)
                    self._failure = None
                    return True
        return False

    def _is_needed(self, saved_at: float) -> bool:
        is_cell_going_on = self.cell_may_use_gpu and time.monotonic() - saved_at > REST_OF_CELL_SECONDS
        return self._is_wanted or is_cell_going_on or (self._gate is not None and self._gate.is_called())
