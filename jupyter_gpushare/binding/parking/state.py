"""This process's part in parking: what it tells the user, and when a deep park begins and ends."""

import threading
from collections.abc import Callable

from jupyter_gpushare.binding.parking.deep import DeepParking
from jupyter_gpushare.client.session import Session
from jupyter_gpushare.gate.loader import Gate
from jupyter_gpushare.model.errors import SetupError
from jupyter_gpushare.model.protocol.messages import Checkpoint, RoomNews

STUCK = (
    "The driver could not restore this kernel ({}). A GPU call will hang, "
    "so save what is on the host. The next cell tries again."
)


class Parking:
    def __init__(self) -> None:
        self.on_room_news: Callable[[RoomNews], None] | None = None
        """Called from the session's thread while a cell waits for memory."""
        self._lock = threading.Lock()
        self._deep: DeepParking | None = None
        self._cell_may_use_gpu = False

    @property
    def is_deeply_parked(self) -> bool:
        """Any call to the driver would block."""
        return self._deep is not None and not self._deep.is_over

    def hear(self, session: Session, gate: Gate | None, news: RoomNews | Checkpoint) -> None:
        if isinstance(news, RoomNews):
            if listener := self.on_room_news:
                listener(news)
            return
        with self._lock:
            if self.is_deeply_parked or (self._cell_may_use_gpu and not news.asked):
                session.decline("it is busy")
                return
            self._deep = DeepParking(session.info.id, gate, news, session.decline)
            self._deep.cell_may_use_gpu = self._cell_may_use_gpu
            self._deep.begin()

    def set_cell(self, may_use_gpu: bool) -> None:
        with self._lock:
            self._cell_may_use_gpu = may_use_gpu
            if self._deep and not may_use_gpu:
                self._deep.cell_may_use_gpu = False

    def leave_deep_park(self) -> None:
        """Before a call to the driver."""
        if (deep := self._deep) and not deep.is_over and (cause := deep.end()):
            raise SetupError(STUCK.format(cause))

    def leave_for_cell(self) -> str | None:
        """A failure stops the first cell, which could hang for good. Later ones only get a warning."""
        deep = self._deep
        if not (deep and not deep.is_over and (cause := deep.end())):
            return None
        if deep.has_stopped_a_cell:
            return STUCK.format(cause)
        deep.has_stopped_a_cell = True
        raise SetupError(f"{STUCK.format(cause)}\nThe cell has not run; later ones will.")
