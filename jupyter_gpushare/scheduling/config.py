"""The settings that the scheduler goes by. Times are seconds on any steady clock."""

from dataclasses import dataclass

NEVER = float("-inf")
# So long without GPU work is no mere gap between two steps, even in mid-cell.
PAUSED_SECONDS = 10.0


@dataclass(frozen=True)
class Config:
    slots_per_gpu: int
    floor: float
    in_flight: float
    aging: float
    host_budget: int = 0
    allocation_wait: float = 30
    memory_turn: float = 30
    deep_parking: bool = False
    tolerance: float = 1
    headroom_share: float = 0
    """Of a shared GPU's memory, kept free for the driver where that is easy."""
    serves_several_users: bool = False
    """Then no kernel is taken at its word where that could cost another."""
