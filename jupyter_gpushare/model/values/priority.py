"""The three scheduling classes."""

from typing import Literal

from jupyter_gpushare.model.errors import UsageError

Priority = Literal["high", "normal", "low"]
PRIORITIES: tuple[Priority, ...] = ("high", "normal", "low")
DEFAULT_PRIORITY: Priority = "normal"


def parse_priority(text: str) -> Priority:
    for priority in PRIORITIES:
        if str(text).strip().lower() == priority:
            return priority
    raise UsageError(f"{text!r} is not a priority. Use high, normal or low.")
