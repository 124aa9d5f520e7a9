"""Whether a thread could call the driver at any time. It matters where the gate would not see the call."""

import contextlib
import sys
import threading
from pathlib import Path

# Their threads carry messages, keep history or redraw progress bars.
_HARMLESS_PACKAGES = {"jupyter_gpushare", "ipykernel", "IPython", "jupyter_client", "zmq", "tqdm"}
# These have threads of their own, outside Python.
_FRAMEWORKS = {"tensorflow": "TensorFlow", "jaxlib": "JAX"}


def possible_caller() -> str | None:
    """One that is not the main thread, in words."""
    for module, name in _FRAMEWORKS.items():
        if module in sys.modules:
            return f"a thread of {name}"
    known = {thread.ident: thread for thread in threading.enumerate()}
    for ident in sys._current_frames().keys() - {threading.main_thread().ident}:
        if (thread := known.get(ident)) is None:
            return "a thread"
        if _package_of(thread) not in _HARMLESS_PACKAGES:
            return f"its thread {thread.name[:60]!r}"
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            if b"nccl" in (task / "comm").read_bytes().lower():
                return "a thread of NCCL"
    return None


def _package_of(thread: threading.Thread) -> str:
    code = getattr(thread, "_target", None) or type(thread)
    return str(getattr(code, "__module__", None)).partition(".")[0]
