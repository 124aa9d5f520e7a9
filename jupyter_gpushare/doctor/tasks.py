"""Work that may hang, run so that nobody waits for it beyond a time limit."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any, Generic

from jupyter_gpushare.model.errors import GpushareError
from jupyter_gpushare.nvidia.child import Child, NoAnswer, Value

# For a killed child to be reported in its own words, before its task is given up.
_GRACE_SECONDS = 0.2


class Task(Generic[Value]):
    """Starts at once. The thread is a daemon: one that is stuck in the driver must not hold up an exit."""

    def __init__(self, work: Callable[[], Value | NoAnswer], seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._outcome: Value | NoAnswer = NoAnswer.after(seconds)
        self._thread = threading.Thread(target=self._run, args=(work,), name="gpushare-doctor", daemon=True)
        self._thread.start()

    def result(self) -> Value | NoAnswer:
        self._thread.join(max(self._deadline - time.monotonic(), 0))
        return self._outcome

    def _run(self, work: Callable[[], Value | NoAnswer]) -> None:
        try:
            self._outcome = work()
        except GpushareError as error:
            self._outcome = NoAnswer(" ".join(str(error).split()).rstrip("."))
        except Exception as error:
            # One check that breaks must not cost the user all the others.
            self._outcome = NoAnswer(f"the check itself broke ({type(error).__name__}: {error})")


class Children(contextlib.AbstractContextManager["Children"]):
    """Tasks in child processes. Those still running at the end, as after an interrupt, are killed."""

    def __init__(self) -> None:
        self._started: list[Child[Any]] = []

    def __exit__(self, *_: object) -> None:
        for child in self._started:
            child.kill()

    def ask(self, function: Callable[..., Value], *arguments: object, seconds: float) -> Task[Value]:
        try:
            child = Child(function, *arguments)
        except OSError as error:
            refusal = NoAnswer(f"no test process can be started ({error.strerror})")
            return Task(lambda: refusal, seconds)
        self._started.append(child)
        return Task(lambda: child.result(seconds), seconds + _GRACE_SECONDS)
