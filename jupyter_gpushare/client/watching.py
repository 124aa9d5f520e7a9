"""Follows the status as it changes, through brokers that come and go. It never starts one."""

import contextlib
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator

import msgspec

from jupyter_gpushare.client.discovery import find_broker, unanswered
from jupyter_gpushare.model.errors import BrokerError, GpushareError
from jupyter_gpushare.model.host.paths import runtime_folder
from jupyter_gpushare.model.protocol.messages import Refusal, Update, Watch, encode, reply_decoder
from jupyter_gpushare.model.status.snapshot import Status
from jupyter_gpushare.model.status.trends import MOMENTS_KEPT, Moment

LOOK_SECONDS = 0.2
# With no broker each reading starts NVML anew, which is slow on some machines.
UNBROKERED_SECONDS = 2
SILENT_SECONDS = 5


class History:
    """The recent moments, each once, whichever broker told of them."""

    def __init__(self) -> None:
        self.moments: deque[Moment] = deque(maxlen=MOMENTS_KEPT)

    @property
    def latest(self) -> float:
        return self.moments[-1].time if self.moments else 0

    def add(self, moments: Iterable[Moment]) -> None:
        self.moments.extend(moment for moment in moments if moment.time > self.latest)

    def since(self, time: float) -> tuple[Moment, ...]:
        return tuple(moment for moment in self.moments if moment.time > time)


def follow(without_broker: Callable[[], Status], stop: threading.Event | None = None) -> Iterator[Update]:
    """Goes on until `stop` is set. A fault does not end it, but shows among the status's problems."""
    stop = stop or threading.Event()
    due = 0.0
    while not stop.is_set():
        try:
            if connection := find_broker(runtime_folder()):
                with connection:
                    yield from _listen(connection, stop)
                due = 0
            elif time.monotonic() >= due:
                yield Update(without_broker(), ())
                due = time.monotonic() + UNBROKERED_SECONDS
        except GpushareError as error:
            yield Update(Status(gpus=(), problems=(str(error),)), ())
            stop.wait(UNBROKERED_SECONDS)
        stop.wait(LOOK_SECONDS)


def _listen(connection: socket.socket, stop: threading.Event) -> Iterator[Update]:
    with contextlib.suppress(ConnectionError):
        connection.settimeout(LOOK_SECONDS)
        connection.sendall(encode(Watch()), socket.MSG_NOSIGNAL)
        # Silence is counted in looks, so that a pause of this process is not blamed on the broker.
        unread, silent_looks = b"", 0
        while not stop.is_set():
            try:
                data = connection.recv(1 << 20)
            except TimeoutError:
                silent_looks += 1
                if silent_looks * LOOK_SECONDS >= SILENT_SECONDS:
                    raise unanswered(runtime_folder()) from None
                continue
            if not data:
                return
            *lines, unread = (unread + data).split(b"\n")
            silent_looks = 0
            if updates := [_decode(line) for line in lines]:
                # A reader that has fallen behind skips to the present.
                yield Update(updates[-1].status, tuple(m for update in updates for m in update.moments))


def _decode(line: bytes) -> Update:
    with contextlib.suppress(msgspec.DecodeError):
        reply = reply_decoder.decode(line)
        if isinstance(reply, Update):
            return reply
        if isinstance(reply, Refusal):
            raise BrokerError(reply.reason)
    raise BrokerError(
        "The broker's updates make no sense. Install one version of jupyter-gpushare everywhere."
    )
