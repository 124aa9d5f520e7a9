"""A cell's text as a function to profile, and what the cell shows meanwhile."""

import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

from jupyter_gpushare.kernel.cells.notices import WaitingLine
from jupyter_gpushare.model.errors import UsageError


def as_function(shell: InteractiveShell | None, text: str) -> Callable[[], None]:
    """It runs among the user's variables."""
    try:
        source = shell.transform_cell(text) if shell else text
        name = shell.compile.cache(source, shell.execution_count, raw_code=text) if shell else "<cell>"
        code = compile(source, name, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise UsageError(
            f"The cell cannot be profiled: {error.msg}, in line {error.lineno} of its body."
        ) from None
    namespaces = (shell.user_global_ns, shell.user_ns) if shell else (vars(sys.modules["__main__"]),) * 2
    return lambda: exec(code, *namespaces)


def muted() -> AbstractContextManager[object]:
    capture: AbstractContextManager[object] = capture_output()
    return capture


class ProgressLine(WaitingLine):
    """It changes only between measurements, and goes away at the end."""

    def __enter__(self) -> "ProgressLine":
        self._began = time.monotonic()
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def announce(self, text: str) -> None:
        print(text, flush=True)

    def show(self, text: str) -> None:
        self._show(f"gpushare: profiling for {time.monotonic() - self._began:.0f} s, {text}")
