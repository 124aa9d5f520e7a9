"""This server's own kernels among the broker's."""

import re
from posixpath import basename

from jupyter_server.serverapp import ServerApp
from jupyter_server.utils import ensure_async
from msgspec.structs import replace

from jupyter_gpushare.model.status.snapshot import KernelStatus, Status


def own_kernels(server: ServerApp, status: Status) -> list[KernelStatus]:
    return [
        row for row in status.kernels if row.jupyter_kernel and row.jupyter_kernel in server.kernel_manager
    ]


async def with_present_names(server: ServerApp, status: Status) -> Status:
    """A kernel knows only the name that its notebook had at its start. Sessions follow renames."""
    if not own_kernels(server, status):
        return status
    sessions = await ensure_async(server.session_manager.list_sessions())
    # A console can share a notebook's kernel, and the notebook's name should win.
    sessions.sort(key=lambda session: session["type"] == "notebook")
    paths = {session["kernel"]["id"]: session["path"] for session in sessions if session["kernel"]}
    rows = (replace(row, notebook=paths.get(row.jupyter_kernel) or row.notebook) for row in status.kernels)
    # The broker's sentences name a notebook without its folder.
    renamed = {
        basename(row.notebook): basename(path)
        for row in status.kernels
        if row.notebook and (path := paths.get(row.jupyter_kernel))
    }
    queue = tuple(replace(entry, reason=_with_names(entry.reason, renamed)) for entry in status.queue)
    rows = (replace(row, decision=row.decision and _with_names(row.decision, renamed)) for row in rows)
    return replace(status, kernels=tuple(rows), queue=queue)


def _with_names(sentence: str, renamed: dict[str, str]) -> str:
    """In one pass, and whole names only: two notebooks can swap names, or one's can end another's."""
    names = "|".join(map(re.escape, sorted(filter(None, renamed), key=len, reverse=True)))
    return (
        re.sub(rf"(?<!\S)(?:{names})(?!\w)", lambda found: renamed[found[0]], sentence) if names else sentence
    )
