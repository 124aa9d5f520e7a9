"""What a cell shows while it waits."""

import sys
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from jupyter_gpushare.model.protocol.messages import CellNews
from jupyter_gpushare.model.values.sizes import format_duration

# A wait shorter than this would only flicker.
QUIET_SECONDS = 0.2


def warn(text: str) -> None:
    print(f"gpushare: {text}", file=sys.stderr, flush=True)


class WaitingLine:
    """One line, rewritten in place, that goes away when the wait ends."""

    def __init__(self) -> None:
        self._shown = ""
        self._handle: Any = None

    def waiting(self, news: CellNews, waited: float) -> None:
        if waited >= QUIET_SECONDS:
            time = format_duration(waited) if waited >= 1 else "0 s"
            if news.expected_seconds:
                time += f", about {format_duration(news.expected_seconds)} to go"
            self._show(f"gpushare: place {news.position} in the queue, waited {time}: {news.reason}")

    def unscheduled(self, reason: str) -> None:
        self.clear()
        warn(f"{reason} This cell runs without waiting for its turn.")

    def clear(self) -> None:
        self._show("")

    def _show(self, text: str) -> None:
        if text == self._shown:
            return
        bundle = {"text/plain": text} if text else {}
        shell = get_ipython()
        if shell and self._handle:
            # An empty bundle is dropped by display(), so it is published directly.
            shell.display_pub.publish(bundle, transient={"display_id": self._handle.display_id}, update=True)
        elif hasattr(shell, "kernel"):
            self._handle = display(bundle, raw=True, display_id=True)
        elif sys.stderr.isatty():
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
        elif not self._shown:
            print(text, file=sys.stderr, flush=True)
        self._shown = text
