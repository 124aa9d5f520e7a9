"""Keeps the recent past, and sends each viewer the status as it changes. One drawing serves them all."""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable

from jupyter_gpushare.broker.access.privacy import RedactedStatus
from jupyter_gpushare.broker.transport.connection import Connection
from jupyter_gpushare.model.protocol.messages import Update, encode
from jupyter_gpushare.model.status.snapshot import KernelState, Status
from jupyter_gpushare.model.status.trends import MOMENT_SECONDS, MOMENTS_KEPT, GpuMoment, KernelMoment, Moment
from jupyter_gpushare.scheduling.scheduler import Scheduler

LOOK_SECONDS = 0.125


class Viewers:
    def __init__(
        self,
        scheduler: Scheduler,
        draw_up: Callable[[], Status],
        glance: Callable[[], Status],
        reader: Callable[[Connection], str | None],
    ) -> None:
        self._scheduler, self._draw_up, self._glance, self._reader = scheduler, draw_up, glance, reader
        self._loop = asyncio.get_running_loop()
        self._moments: deque[Moment] = deque(maxlen=MOMENTS_KEPT)
        self._seen: defaultdict[str, Counter[KernelState]] = defaultdict(Counter)
        self._outline: object = None
        self._next_moment = self._loop.time() + MOMENT_SECONDS
        self._sent_until: dict[Connection, float] = {}
        """The time of each viewer's latest moment."""
        self._loop.call_later(LOOK_SECONDS, self._look)

    def add(self, viewer: Connection) -> None:
        self._sent_until[viewer] = 0
        if not viewer.is_behind:
            self._send([viewer], self._draw_up())

    def discard(self, viewer: Connection) -> None:
        self._sent_until.pop(viewer, None)

    def _look(self) -> None:
        self._loop.call_later(LOOK_SECONDS, self._look)
        active = [(kernel.id, kernel.state, kernel.priority) for kernel in self._scheduler.active.values()]
        outline = active, self._scheduler.changes
        for kernel, state, _ in active:
            if state != "idle":
                self._seen[kernel][state] += 1
        is_due = self._loop.time() >= self._next_moment
        # One that has stopped reading is passed over, and catches up when it reads again.
        viewers = [viewer for viewer in self._sent_until if not viewer.is_behind]
        if viewers and (is_due or outline != self._outline):
            status = self._draw_up()
            if is_due:
                self._record(status)
            self._send(viewers, status)
        elif is_due:
            self._record(self._glance())
        self._outline = outline

    def _record(self, status: Status) -> None:
        self._next_moment = max(self._next_moment + MOMENT_SECONDS, self._loop.time())
        gpus = tuple(GpuMoment(gpu.index, gpu.utilization, gpu.memory_used) for gpu in status.gpus)
        kernels = []
        for row in status.kernels:
            seen = self._seen.get(row.id)
            # A cell can come and go between two looks.
            state = seen.most_common(1)[0][0] if seen else "running" if row.utilization else row.state
            kernels.append(KernelMoment(row.id, state, row.utilization))
        latest = self._moments[-1].time if self._moments else 0
        self._moments.append(Moment(round(max(time.time(), latest + 0.001), 3), gpus, tuple(kernels)))
        self._seen.clear()

    def _send(self, viewers: list[Connection], status: Status) -> None:
        redacted = RedactedStatus(status)
        lines: dict[tuple[float, str | None], bytes] = {}
        for viewer in viewers:
            since, reader = key = self._sent_until[viewer], self._reader(viewer)
            if key not in lines:
                moments = tuple(moment for moment in self._moments if moment.time > since)
                lines[key] = encode(Update(redacted.seen_by(reader), moments))
            viewer.send_line(lines[key])
            self._sent_until[viewer] = self._moments[-1].time if self._moments else 0
