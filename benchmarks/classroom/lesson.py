"""The students think and run cells. One thread serves them all, and sleeps until a reply or a cell is due."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import zmq

from benchmarks.classroom.kernels import TYPED, Kernel, Training
from benchmarks.classroom.plan import HINT_SECONDS
from benchmarks.common.states import Look
from jupyter_gpushare.rig.notebook import Cell

LOOK_SECONDS = 1


@dataclass
class Sample:
    kernel: int
    kind: str
    at: float
    """When it was sent, in seconds since 1970."""
    thought: float
    before: Look | None
    """Its kernel just before, if it has a gate."""
    hint_seconds: float | None
    """How long the completion before it took, if it had been answered by then."""
    seconds: float | None = None
    error: str | None = None


class Client:
    """One student's front end."""

    def __init__(
        self, kernel: Kernel, turns: Iterator[tuple[float, str]], code: Mapping[str, str], hints: bool
    ) -> None:
        self.kernel, self._turns, self._code, self._hints = kernel, turns, code, hints
        self._hint: Cell | None = None
        self.awaited: Cell | None = None
        self.sample: Sample | None = None
        """While its cell runs."""

    def think(self, since: float) -> None:
        """Whoever thinks for less than a hint's lead types from the start."""
        self._thought, self._kind = next(self._turns)
        self.cell_due, self._hint = since + self._thought, None
        self.due = self.cell_due - HINT_SECONDS * self._hints
        self.awaited = self.sample = None

    def act(self) -> Sample | None:
        if self._hints and self._hint is None:
            self.due, self._hint = self.cell_due, self.kernel.complete(TYPED)
            self.awaited = self._hint
            return None
        seen = self.kernel.gate.look() if self.kernel.is_gated else None
        hint_seconds = self._hint.seconds if self._hint else None
        self.sample = Sample(self.kernel.number, self._kind, time.time(), self._thought, seen, hint_seconds)
        self.awaited = self.kernel.submit(self._code[self._kind])
        return self.sample

    def listen(self, patience: float) -> bool:
        """Takes what has come, and says whether the kernel can go on."""
        assert self.awaited is not None
        self.kernel.poll(cell := self.awaited, 0)
        if self.sample is None:
            self.awaited = None if cell.status else cell
        elif cell.status or time.perf_counter() - cell.submitted > patience or self.kernel.has_died():
            self.sample.error = None if cell.status == "ok" else self.kernel.outcome(cell, patience)
            self.sample.seconds = cell.seconds
            self.think(time.perf_counter())
            return cell.status is not None
        return True


def run(
    clients: Sequence[Client], training: Training, seconds: float, patience: float, samples: list[Sample]
) -> list[Kernel]:
    """Adds to `samples`, and gives the kernels that died or gave no reply. Cells that began may end."""
    # So that the first cells have their hints in good time too.
    began = time.perf_counter() + HINT_SECONDS
    end, look, present = began + seconds, began, list(clients)
    for client in present:
        client.think(began)
    is_marked = False
    while (now := time.perf_counter()) < end or any(client.sample for client in present):
        if now >= began and not is_marked:
            training.mark()
            is_marked = True
        thinking = [client for client in present if not client.sample and client.cell_due < end]
        for client in thinking:
            if client.due <= now and (sample := client.act()):
                samples.append(sample)
        wake = min(
            look, *(client.due for client in thinking if not client.sample), end if now < end else look
        )
        waiting = {client.kernel.replies: client for client in present if client.awaited}
        timeout = max(wake - time.perf_counter(), 0)
        if waiting:
            ready = zmq.select(list(waiting), [], [], timeout)[0]
        else:
            ready = []
            time.sleep(timeout)
        if not ready and time.perf_counter() >= look:
            # For those that will never answer.
            ready, look = list(waiting), time.perf_counter() + LOOK_SECONDS
        for client in (waiting[socket] for socket in ready):
            if not client.listen(patience):
                present.remove(client)
    return [client.kernel for client in clients if client not in present]
