"""How much of the broker one user may take. If its loop were kept busy, every gate would open."""

from dataclasses import dataclass

SHARE_OF_THE_LOOP = 0.25
# A user who has asked for little lately may take this much at once.
BURST_SECONDS = 0.25


@dataclass
class RateLimit:
    connections: int = 0
    renewed_at: float = float("-inf")
    """Their requests wait until then."""

    def spend(self, seconds: float, now: float) -> None:
        saved_since = max(self.renewed_at, now - BURST_SECONDS / SHARE_OF_THE_LOOP)
        self.renewed_at = saved_since + seconds / SHARE_OF_THE_LOOP
