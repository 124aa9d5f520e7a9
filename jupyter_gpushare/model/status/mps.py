"""What is known of an MPS pipe."""

from typing import Literal

from msgspec import Struct

Health = Literal["healthy", "busy", "faulted", "unresponsive", "stale", "unreadable", "missing"]
"""`busy`: another user's clients hold the daemon's server."""


class PipeStatus(Struct, frozen=True):
    path: str
    health: Health
    detail: str = ""
    """The evidence for anything but `healthy`, or for a reading that is missing."""
    number: int | None = None
    """The N for which `--mps N` means this pipe."""
    gpus: tuple[int, ...] | None = None
    """Those of this machine's GPUs that it serves, numbered as in nvidia-smi."""
    owner: str | None = None
    started_by_us: bool = False
    is_default: bool = False
    """It captures every CUDA process that names no other pipe."""
    clients: tuple[int, ...] | None = None
    """Process IDs."""
