"""Puts a note under the traceback of a known CUDA error, saying what it means on this machine."""

from __future__ import annotations

import contextlib
import sys
from typing import TYPE_CHECKING

from jupyter_gpushare.model.errors import GpushareError

if TYPE_CHECKING:
    from IPython.core.interactiveshell import ExecutionResult


def after_cell(result: ExecutionResult) -> None:
    """For `post_run_cell`. The note is an extra, so no fault or interrupt of its own is shown."""
    error = getattr(result, "error_in_exec", None)
    # Our own errors give their cause and cure already.
    if isinstance(error, Exception) and not isinstance(error, GpushareError):
        with contextlib.suppress(Exception, KeyboardInterrupt):
            _explain(error)


def _explain(error: Exception) -> None:
    from jupyter_gpushare.doctor.symptoms import recognise

    if symptom := recognise(error):
        from jupyter_gpushare.doctor.notes import note_on

        print("gpushare: " + "\n".join(note_on(symptom)), file=sys.stderr, flush=True)
