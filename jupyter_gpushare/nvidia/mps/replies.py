"""Reads what the MPS control program prints. It exits 0 when it rejects a command: only the text tells."""

import re

from jupyter_gpushare.model.errors import MpsError

_NO_SERVER = re.compile(r"server( \d+)? not found", re.IGNORECASE)


def parse_pids(reply: str) -> list[int]:
    """The reply to `get_server_list` or `get_client_list`. An empty one is healthy."""
    if _NO_SERVER.search(reply):
        return []
    words = reply.split()
    if not all(re.fullmatch(r"[0-9]{1,10}", word) for word in words):
        raise MpsError(f"its control program speaks another protocol (it said {reply.strip()[:80]!r})")
    return [int(word) for word in words]


def parse_is_faulted(reply: str) -> bool | None:
    """The reply to `get_server_status`. None where the program is too old to know that command."""
    state = reply.strip()
    return state == "FAULT" if re.fullmatch(r"[A-Z_]+", state) else None


def parse_terminated(reply: str) -> bool:
    """The reply to `terminate_client` ends with a CUDA result code."""
    return reply.strip().splitlines()[-1:] == ["0"]
