"""Sees processes die. A closed socket is no proof either way: a forked child can keep one open."""

import asyncio
import os
from collections.abc import Callable

import psutil

from jupyter_gpushare.model.host.linux import process_file

POLL_SECONDS = 0.25


class ExitWatch:
    """Calls back once, from the event loop, when the process has ended."""

    def __init__(self, pid: int, on_exit: Callable[[], None]) -> None:
        self.pid = pid
        self._on_exit = on_exit
        self._loop = asyncio.get_running_loop()
        self._file: int | None = None
        self._poll: asyncio.Handle | None = None
        try:
            self._file = process_file(pid)
        except OSError:
            # It is gone already, or Linux is older than 5.3.
            self._poll = self._loop.call_soon(self._look, None)
        else:
            self._loop.add_reader(self._file, self._ended)

    def cancel(self) -> None:
        if self._poll:
            self._poll.cancel()
        if self._file is not None:
            self._loop.remove_reader(self._file)
            os.close(self._file)
            self._file = None

    def _look(self, process: psutil.Process | None) -> None:
        try:
            process = process or psutil.Process(self.pid)
            alive = process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            alive = False
        if alive:
            self._poll = self._loop.call_later(POLL_SECONDS, self._look, process)
        else:
            self._ended()

    def _ended(self) -> None:
        self.cancel()
        self._on_exit()
