"""The process that checkpoints its parent, a kernel, and restores it.

It cannot be a thread: a call that blocks in the checkpointed kernel may hold the GIL. It hears from the
kernel on its standard input, and takes silence for such a call. It prints a line for each outcome.
It declines only while the kernel is sure to be running. At any other failure it dies, and is replaced.
"""

import contextlib
import json
import os
import select
import signal
import socket
import sys
import time

from jupyter_gpushare.client.discovery import reach_broker
from jupyter_gpushare.gate.pages import host_room
from jupyter_gpushare.model.errors import GpushareError
from jupyter_gpushare.model.protocol.memory import WHY_NOT_MOVED
from jupyter_gpushare.model.protocol.messages import Checkpointed, CheckpointerNews, encode, reply_decoder
from jupyter_gpushare.nvidia.checkpoint import Checkpointer, cause
from jupyter_gpushare.nvidia.driver import OUT_OF_MEMORY, DriverError
from jupyter_gpushare.nvidia.nvml import Nvml

WANTED, UNWANTED = b"w", b"n"
LOCKING, SAVED, DECLINED, STUCK, RESTORED = "locking", "saved", "declined", "stuck", "restored"
POLL_SECONDS = 0.25
SILENCE_SECONDS = 3
RECONNECT_SECONDS = 1


def main() -> int:
    kernel, pid, headroom = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    # Given if an earlier keeper has died.
    held: dict[str, int] | None = json.loads(sys.argv[4])
    nvml = Nvml()
    if held is None:
        try:
            held = _save(Checkpointer(pid), nvml, pid, headroom)
        except (DriverError, GpushareError) as error:
            _say(DECLINED, cause(error) if isinstance(error, DriverError) else str(error))
            return 0
    checkpointer = Checkpointer(pid)
    if checkpointer.is_saved():
        _say(SAVED, json.dumps(held))
        _Keeper(kernel, pid, held, checkpointer, nvml).keep()
    else:
        checkpointer.restore()
    _say(RESTORED)
    return 0


def _say(word: str, detail: str = "") -> None:
    with contextlib.suppress(OSError):
        os.write(sys.stdout.fileno(), f"{word} {' '.join(detail.split())}\n".encode())


def _save(checkpointer: Checkpointer, nvml: Nvml, pid: int, headroom: int) -> dict[str, int]:
    before = nvml.read().gpus
    held = {g.uuid: p.memory_used for g in before for p in g.outsiders if p.pid == pid and p.memory_used}
    # In a container, NVML may not say which of the memory is the kernel's.
    if (
        sum(held.values()) or max((gpu.memory_used or 0 for gpu in before), default=0)
    ) > host_room() - headroom:
        raise GpushareError(WHY_NOT_MOVED["host full"])
    if select.select([sys.stdin], [], [], 0)[0] and WANTED in os.read(sys.stdin.fileno(), 1 << 16):
        raise GpushareError("a cell has begun")
    _say(LOCKING)
    checkpointer.save()
    after = {gpu.uuid: gpu.memory_used or 0 for gpu in nvml.read().gpus}
    freed = {gpu.uuid: (gpu.memory_used or 0) - after.get(gpu.uuid, 0) for gpu in before}
    return held or {gpu: size for gpu, size in freed.items() if size > 0}


class _Keeper:
    def __init__(
        self, kernel: str, pid: int, held: dict[str, int], checkpointer: Checkpointer, nvml: Nvml
    ) -> None:
        self._kernel, self._pid, self._held = kernel, pid, held
        self._checkpointer, self._nvml = checkpointer, nvml
        self._wanted_by: set[str] = set()
        self._attempt, self._may_go = 1, False
        self._broker: socket.socket | None = None
        self._declared: Checkpointed | None = None
        self._unread = b""
        self._hears_kernel = True
        self._heard_kernel_at = self._heard_broker_at = self._connect_at = time.monotonic()

    def keep(self) -> None:
        """Until the kernel is restored, or dead."""
        while os.getppid() == self._pid:
            self._declare()
            self._listen()
            now = time.monotonic()
            if now - self._heard_kernel_at > SILENCE_SECONDS:
                self._wanted_by.add("silence")
            is_unaided = self._broker is None or now - self._heard_broker_at > SILENCE_SECONDS
            if self._wanted_by and (self._may_go or is_unaided or not self._held) and self._try_to_restore():
                return

    def _try_to_restore(self) -> bool:
        self._may_go, self._attempt = False, self._attempt + 1
        # A restore that fails can break the process, so none is tried that is known not to fit.
        free = {gpu.uuid: gpu.memory_free for gpu in self._nvml.read().gpus}
        if not any((room := free.get(gpu)) is not None and room < size for gpu, size in self._held.items()):
            try:
                self._checkpointer.restore()
                return True
            except DriverError as error:
                if not self._checkpointer.is_saved():
                    self._held = {}  # Only unlocking has failed, and that needs no room.
                if error.code != OUT_OF_MEMORY:
                    self._wanted_by.clear()
                    _say(STUCK, str(error))
        time.sleep(POLL_SECONDS)
        return False

    def _declare(self) -> None:
        if self._broker is None and time.monotonic() >= self._connect_at:
            with contextlib.suppress(GpushareError):
                self._broker, self._declared, self._unread = reach_broker(), None, b""
            self._heard_broker_at = time.monotonic()
            self._connect_at = time.monotonic() + RECONNECT_SECONDS
        keep = Checkpointed(self._kernel, self._held, self._attempt if self._wanted_by else 0)
        if self._broker and keep != self._declared:
            self._declared, self._may_go = keep, False
            with contextlib.suppress(OSError):  # Reading tells.
                self._broker.sendall(encode(keep), socket.MSG_NOSIGNAL)

    def _listen(self) -> None:
        sources = [*([sys.stdin] if self._hears_kernel else []), *([self._broker] if self._broker else [])]
        for source in select.select(sources, [], [], POLL_SECONDS)[0]:
            if source is sys.stdin:
                self._hear_kernel(os.read(sys.stdin.fileno(), 1 << 16))
            else:
                self._hear_broker()

    def _hear_kernel(self, data: bytes) -> None:
        self._hears_kernel = bool(data)
        if data:
            self._heard_kernel_at = time.monotonic()
            self._wanted_by.discard("silence")
        if data.rfind(WANTED) > data.rfind(UNWANTED):
            self._wanted_by.add("kernel")
        elif UNWANTED in data:
            self._wanted_by.discard("kernel")

    def _hear_broker(self) -> None:
        assert self._broker is not None
        data = b""
        with contextlib.suppress(OSError):
            data = self._broker.recv(1 << 16)
        if not data:
            self._broker.close()
            self._broker = None
        self._heard_broker_at = time.monotonic()
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            with contextlib.suppress(ValueError):
                if isinstance(news := reply_decoder.decode(line), CheckpointerNews):
                    self._take(news)

    def _take(self, news: CheckpointerNews) -> None:
        match news.state:
            case "go":
                self._may_go = True
            case "wanted":
                self._wanted_by.add("broker")
            case "unwanted":
                self._wanted_by.discard("broker")
            case "cancelled":
                self._attempt += 1
                os.kill(self._pid, signal.SIGINT)
