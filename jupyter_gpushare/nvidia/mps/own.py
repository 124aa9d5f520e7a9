"""The daemons that gpushare starts: one for each user and set of GPUs, in the user's private folder.

Whoever depends on one holds a shared lock on its lease file. So it is known to be wanted from the attach on,
before it has any client and whatever becomes of the broker, and the lease ends with the process that held it.
"""

import contextlib
import fcntl
import os
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from jupyter_gpushare.model.errors import MpsError
from jupyter_gpushare.model.host.paths import LONGEST_SOCKET_PATH, RUNTIME_VARIABLE
from jupyter_gpushare.nvidia.mps.control import START_SECONDS, Control
from jupyter_gpushare.nvidia.mps.pipes import contact, is_named_by_a_process

LOCK_SECONDS = 15
POLL_SECONDS = 0.02
_LONGEST_SOCKET_NAME = "control_privileged"


class OwnDaemon:
    def __init__(self, pipe: Path) -> None:
        self.pipe = pipe
        self._gpus, self._kept = pipe / "gpushare.gpus", pipe / "gpushare.kept"

    @classmethod
    def serving(cls, folder: Path, uuids: Sequence[str]) -> "OwnDaemon":
        return cls(folder / f"mps-{zlib.crc32(','.join(sorted(uuids)).encode()):08x}")

    @classmethod
    def all_in(cls, folder: Path) -> list["OwnDaemon"]:
        """Those that have been started and not stopped."""
        return [cls(marker.parent) for marker in sorted(folder.glob("mps-*/gpushare.gpus"))]

    def uuids(self) -> list[str]:
        with contextlib.suppress(FileNotFoundError):
            return self._gpus.read_text().split()
        return []

    @property
    def is_kept(self) -> bool:
        """Started by hand, so it stays until it is stopped by hand."""
        return self._kept.exists()

    def lease(self, uuids: Sequence[str], keep: bool = False) -> IO[bytes]:
        """Start the daemon unless it is running. It stays for as long as the returned file is open."""
        if len(os.fsencode(self.pipe / _LONGEST_SOCKET_NAME)) > LONGEST_SOCKET_PATH:
            raise MpsError(f"its path is too long to hold a socket; shorten {RUNTIME_VARIABLE}")
        try:
            self.pipe.mkdir(mode=0o700, exist_ok=True)
            with contextlib.ExitStack() as on_failure:
                lease = on_failure.enter_context(self._locked("lease", fcntl.LOCK_SH, LOCK_SECONDS))
                with self._locked("starting", fcntl.LOCK_EX, LOCK_SECONDS):
                    if contact(self.pipe).state != "live":
                        self._start(uuids)
                    if keep:
                        self._kept.touch()
                return os.fdopen(os.dup(lease.fileno()), "ab")
        except OSError as error:
            raise MpsError(f"its folder cannot be written ({error.strerror})") from None

    def stop(self, spare_future_clients: bool = False) -> None:
        """Raises MpsError, and leaves it running, if anything still depends on it."""
        with self._locked("lease", fcntl.LOCK_EX, seconds=0):
            if contact(self.pipe).state == "live":
                if spare_future_clients and is_named_by_a_process(self.pipe):
                    raise MpsError("a process names it in its environment")
                control = Control(self.pipe, START_SECONDS)
                if clients := [pid for pids in control.clients_by_server().values() for pid in pids]:
                    raise MpsError(f"it still serves process {', '.join(map(str, clients))}")
                control.quit()
                self._await(live=False)
            for marker in (self._kept, self._gpus):
                marker.unlink(missing_ok=True)

    def _start(self, uuids: Sequence[str]) -> None:
        # The marker comes first, so that a daemon whose starter is killed is still found and stopped.
        self._gpus.write_text("\n".join(uuids))
        self._kept.unlink(missing_ok=True)
        Control(self.pipe, START_SECONDS).start_daemon(uuids)
        self._await(live=True)

    def _await(self, live: bool) -> None:
        deadline = time.monotonic() + START_SECONDS
        while (contact(self.pipe).state == "live") != live:
            if time.monotonic() > deadline:
                raise MpsError(f"its daemon did not {'start' if live else 'end'}; the log is in that folder")
            time.sleep(POLL_SECONDS)

    @contextlib.contextmanager
    def _locked(self, name: str, kind: int, seconds: float) -> Iterator[IO[bytes]]:
        deadline = time.monotonic() + seconds
        with (self.pipe / f"gpushare.{name}").open("ab") as file:
            while not _try_lock(file, kind):
                if time.monotonic() >= deadline:
                    raise DaemonInUse("a kernel is attached to it, or is starting it")
                time.sleep(POLL_SECONDS)
            yield file


class DaemonInUse(MpsError):
    """Its lock is held. Learning this costs the daemon nothing."""


def _try_lock(file: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
