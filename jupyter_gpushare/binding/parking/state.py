"""This process's part in parking: what it tells the user, when it drops caches, and its deep parks."""

import threading
from collections.abc import Callable

from jupyter_gpushare.binding.frameworks import empty_caches_from_thread
from jupyter_gpushare.binding.parking.deep import DeepParking, sees_every_call
from jupyter_gpushare.client.session import Session
from jupyter_gpushare.gate.loader import Gate
from jupyter_gpushare.model.errors import SetupError
from jupyter_gpushare.model.protocol.messages import Checkpoint, DropCaches, RoomNews

STUCK = (
    "The driver could not restore this kernel ({}). A GPU call will hang, "
    "so save what is on the host. The next cell tries again."
)
WOKEN_AGAIN = (
    "It was woken again, since the rest of this cell may use the GPU. "
    "To stay parked, put %gpushare park --deep in a cell of its own."
)


class Parking:
    def __init__(self) -> None:
        self.on_room_news: Callable[[RoomNews], None] | None = None
        """Called from the session's thread while a cell waits for memory."""
        self._lock = threading.Lock()
        self._deep: DeepParking | None = None
        self._cell_may_use_gpu = self._cell_awaits_park = False
        self._runs_cells = False
        """A script does not, so nothing says when its own code is at rest."""
        self._not_dropping = threading.Event()
        self._not_dropping.set()
        self._postponed: Checkpoint | None = None

    @property
    def delays_cell(self) -> bool:
        return self.is_deeply_parked or not self._not_dropping.is_set()

    @property
    def is_deeply_parked(self) -> bool:
        """A call to the driver would wake it, or with no gate could crash it."""
        return self._deep is not None and not self._deep.is_over

    def hear(self, session: Session, gate: Gate | None, news: RoomNews | Checkpoint | DropCaches) -> None:
        if isinstance(news, RoomNews):
            if listener := self.on_room_news:
                listener(news)
            return
        if isinstance(news, DropCaches):
            self._begin_dropping(session, gate)
            return
        with self._lock:
            if not self._not_dropping.is_set():
                self._postponed = news  # The driver must not be called during a checkpoint.
                return
            if self.is_deeply_parked or (self._cell_may_use_gpu and not news.asked):
                session.decline("it is busy")
                return
            is_cell_running = self._cell_may_use_gpu and not self._cell_awaits_park
            self._deep = DeepParking(session.info.id, gate, news, session.decline, is_cell_running)
            self._deep.begin()

    def set_cell(self, may_use_gpu: bool) -> None:
        with self._lock:
            self._cell_may_use_gpu, self._runs_cells = may_use_gpu, True

    def park_deeply(self, gate: Gate | None, ask: Callable[[], str]) -> str:
        """At this process's own request. Where calls cannot be held, a cell goes on only once it is awake."""
        if sees_every_call(gate) or not self._cell_may_use_gpu:
            return ask()
        self._cell_awaits_park = True
        try:
            outcome = ask()
        finally:
            self._cell_awaits_park = False
            self.leave_deep_park()
        return f"{outcome} {WOKEN_AGAIN}"

    def leave_deep_park(self) -> None:
        """Before a call to the driver."""
        if (deep := self._deep) and not deep.is_over and (cause := deep.end()):
            raise SetupError(STUCK.format(cause))

    def leave_for_cell(self) -> str | None:
        """A failure stops the first cell, which could hang for good. Later ones only get a warning."""
        self._not_dropping.wait()  # A free on another thread would wreck a graph capture of the cell's.
        deep = self._deep
        if not (deep and not deep.is_over and (cause := deep.end())):
            return None
        if deep.has_stopped_a_cell:
            return STUCK.format(cause)
        deep.has_stopped_a_cell = True
        raise SetupError(f"{STUCK.format(cause)}\nThe cell has not run; later ones will.")

    def _begin_dropping(self, session: Session, gate: Gate | None) -> None:
        with self._lock:
            is_at_rest = self._runs_cells and not self._cell_may_use_gpu and not self.delays_cell
            # Only a gate can tell what the user's own threads are doing.
            if not (is_at_rest and gate) or gate.is_busy() or gate.is_capturing() or gate.is_parked():
                session.caches_dropped()
                return
            self._not_dropping.clear()
        try:
            # Not a daemon: one that comes back from a framework's C++ as Python exits can abort it.
            threading.Thread(
                target=self._drop, args=(session, gate), name="gpushare-caches", daemon=False
            ).start()
        except RuntimeError:
            self._end_dropping(session, gate)

    def _drop(self, session: Session, gate: Gate) -> None:
        try:
            empty_caches_from_thread()
        finally:
            self._end_dropping(session, gate)

    def _end_dropping(self, session: Session, gate: Gate) -> None:
        with self._lock:
            self._not_dropping.set()
            postponed, self._postponed = self._postponed, None
        session.caches_dropped()
        if postponed:
            self.hear(session, gate, postponed)
