"""What happens around a cell of an attached kernel: ordinary, or queued."""

import asyncio
import contextlib
import contextvars
import re
import signal
import threading
from collections.abc import Callable, Iterator

from jupyter_gpushare.binding.process import this_process
from jupyter_gpushare.binding.slot import Slot
from jupyter_gpushare.kernel.cells.notices import WaitingLine, warn
from jupyter_gpushare.model.errors import GpushareError, UsageError
from jupyter_gpushare.model.protocol.messages import CellNews, CellRequest, RoomNews
from jupyter_gpushare.model.status.records import code_hash

_OWN_MAGIC_OR_NOTHING = re.compile(
    r"\s*(%gpushare(\s.*)?|%%?gpushare\?+\s*|%load_ext\s+jupyter_gpushare\s*|#.*)?"
)
_OWN_CELL_MAGIC = re.compile(r"(\s*%%.*\n)*?\s*%%gpushare(\s|$)")
_LEAVES_DRIVER_ALONE = re.compile(
    r"\s*(%gpushare(\s+(status|queue|watch|priority|park|wake|history|help)\b.*)?|#.*)?\s*"
)


class OrdinaryCell:
    """Starts at once, unless the kernel is deeply parked or is dropping its caches."""

    def __init__(self, text: str | None) -> None:
        self._may_use_gpu = text is None or not all(map(_LEAVES_DRIVER_ALONE.fullmatch, text.splitlines()))
        self._code = None if text is None else code_hash(text)

    def __enter__(self) -> None:
        self._line = this_process.parking.on_room_news = _RoomLine()
        self._refusals = this_process.gate.sharing_refusals() if this_process.gate else 0
        try:
            with _interruptible() if this_process.parking.delays_cell else contextlib.nullcontext():
                warning = this_process.cell_began(self._may_use_gpu, self._code)
        except (GpushareError, KeyboardInterrupt):
            self.__exit__(None)
            raise
        if warning:
            warn(warning)
        if self._code:
            this_process.place_again()

    def __exit__(self, failure: object, *_: object) -> None:
        this_process.parking.on_room_news = None
        self._line.close()
        try:
            warning = this_process.cell_ended()
        except GpushareError as error:
            warning = str(error)
        if failure and this_process.gate and this_process.gate.sharing_refusals() > self._refusals:
            warning = this_process.gate.last_refusal()
        if warning:
            warn(warning)


class _RoomLine:
    """Says what a running cell waits for. It is told on another thread, and shows it in the cell's output."""

    def __init__(self) -> None:
        self._context, self._lock = contextvars.copy_context(), threading.Lock()
        self._line: WaitingLine | None = WaitingLine()

    def __call__(self, news: RoomNews) -> None:
        with self._lock:
            if self._line and news.reason:
                self._context.run(
                    self._line.waiting, CellNews(0, "waiting", news.reason, news.position), news.waited
                )
            elif self._line:
                self._context.run(self._line.clear)

    def close(self) -> None:
        with self._lock:
            line, self._line = self._line, None
        if line:
            line.clear()


class QueuedCell:
    """Waits for its turn on entry, and for its GPU work on exit."""

    _running: "QueuedCell | None" = None

    def __init__(self, request: CellRequest, timeout: float | None, attach: Callable[[], None]) -> None:
        self._request, self._timeout, self._attach = request, timeout, attach
        self._slot: Slot | None = None

    def __enter__(self) -> None:
        if outer := QueuedCell._running:
            if self._request.measuring and not outer._request.measuring:
                raise UsageError("Profiling queues by itself. Run it from a cell that is not queued.")
            if self._request not in (outer._request, CellRequest(0)):
                raise UsageError(
                    "This kernel is already running a queued cell. Give the options to that one."
                )
            return
        if this_process.session is None:
            self._attach()
        assert this_process.session is not None
        slot, line = Slot(this_process.session, this_process.gate), WaitingLine()
        try:
            try:
                with _interruptible():
                    slot.wait(self._request, self._timeout, line)
            finally:
                line.clear()
            if this_process.gate:
                this_process.gate.cell_began()  # Changing the signal handler erased the gate's.
            self._slot, QueuedCell._running = slot, self
        except BaseException:
            # An interrupt just after admission: `__exit__` will not run.
            self._slot = QueuedCell._running = None
            this_process.session.release()
            raise

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        slot, self._slot = self._slot, None
        if slot:
            QueuedCell._running = None
            with _interruptible():
                slot.finish(wait=not isinstance(error, KeyboardInterrupt | asyncio.CancelledError))


def queues_itself_or_needs_no_turn(text: str) -> bool:
    """Under --queue-all, one must still be able to look at the queue, or to detach."""
    only_ours = all(_OWN_MAGIC_OR_NOTHING.fullmatch(line) for line in text.splitlines())
    return only_ours or _OWN_CELL_MAGIC.match(text) is not None


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """For a cell with `await`, ipykernel sets a handler that acts only once the cell gives up control."""
    handler = signal.getsignal(signal.SIGINT)
    is_foreign = callable(handler) and handler is not signal.default_int_handler
    if not is_foreign or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
