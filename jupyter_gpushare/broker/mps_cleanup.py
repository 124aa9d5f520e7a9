"""Stops the MPS daemons that attach started, once nothing depends on them. It has a thread of its own."""

import logging
import threading
import time
from pathlib import Path

from jupyter_gpushare.model.errors import MpsError
from jupyter_gpushare.nvidia.mps.own import DaemonInUse, OwnDaemon

PERIOD_SECONDS = 0.5
# Asking a daemon adds to its log, so one that still has clients is asked less and less often.
LONGEST_PAUSE_SECONDS = 15
LAST_LOOK_SECONDS = 4

log = logging.getLogger(__name__)


class MpsCleanup:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stopping = threading.Event()
        self._pauses: dict[Path, tuple[float, float]] = {}
        self.has_daemons = False
        self._thread = threading.Thread(target=self._run, name="mps_cleanup", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join(LAST_LOOK_SECONDS)

    def _run(self) -> None:
        while not self._stopping.wait(PERIOD_SECONDS):
            self._reap()
        self._pauses.clear()
        self._reap()

    def _reap(self) -> None:
        daemons = [daemon for daemon in OwnDaemon.all_in(self._folder) if not daemon.is_kept]
        self.has_daemons = bool(daemons)
        for daemon in daemons:
            pause, next_look = self._pauses.get(daemon.pipe, (PERIOD_SECONDS, 0))
            if time.monotonic() < next_look:
                continue
            self._pauses.pop(daemon.pipe, None)
            try:
                daemon.stop(spare_future_clients=True)
                log.info("Stopped the MPS daemon at %s", daemon.pipe)
            except DaemonInUse:
                pass
            except (MpsError, OSError) as reason:
                log.info("The MPS daemon at %s stays: %s", daemon.pipe, reason)
                self._pauses[daemon.pipe] = min(2 * pause, LONGEST_PAUSE_SECONDS), time.monotonic() + pause
