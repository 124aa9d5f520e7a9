"""Who is idle, and who goes before whom when memory is short.

All kernels stand in one order: by class, and then by when they began to work or to wait. A kernel keeps its
place until it has had a whole turn with its memory, and then stands behind everyone who waits. One that is
parked before that lends its place for a turn, or it would take the room straight back. Those that an
exclusive cell holds stand behind every class, since they cannot use memory meanwhile.
"""

import math
from typing import NamedTuple

from jupyter_gpushare.scheduling.config import PAUSED_SECONDS, Config
from jupyter_gpushare.scheduling.kernel import LEVELS, Kernel

SETTLING_SECONDS = 1.0
BYTES_A_TURN_SECOND = 1 << 29
"""A tenth of the speed at which memory goes out and comes back."""
EXPECTED_SECONDS = 5.0
RECENT_SECONDS = 60.0
FIRST_SHARE, FURTHER_SHARE = 1 / 2, 1 / 4


class Standing(NamedTuple):
    """Less is further ahead."""

    level: int
    queued_at: float


def standing(kernel: Kernel, config: Config, now: float) -> Standing:
    memory, behind_all = kernel.memory, len(LEVELS) + 1
    if memory.need and memory.need.is_hinted:
        return Standing(2 * behind_all, math.inf)
    level = kernel.level + behind_all * kernel.compute.is_shut_out
    if memory.cell_need and not memory.need:
        return Standing(level, memory.cell_need.since)
    if memory.was_evicted and memory.need and now - memory.need.since < config.memory_turn:
        return Standing(level, memory.need.since)
    return Standing(level, math.inf if has_had_its_turn(kernel, config, now) else memory.queued_at)


def has_had_its_turn(kernel: Kernel, config: Config, now: float) -> bool:
    turn = max(config.memory_turn, kernel.memory.held / BYTES_A_TURN_SECOND)
    return now - kernel.memory.turn_began >= turn


def is_idle(kernel: Kernel, now: float, seconds: float = SETTLING_SECONDS) -> bool:
    """Only GPU use counts. But a short time without it is mostly a gap, unless no cell has run either."""
    memory = kernel.memory
    if kernel.compute.claim or memory.need or kernel.is_alone_on_gpu:
        return False
    is_between_cells = not is_in_a_cell(kernel) and now - memory.cell_changed_at >= seconds
    return now - memory.used_gpu_at >= (seconds if is_between_cells else max(seconds, PAUSED_SECONDS))


def is_in_a_cell(kernel: Kernel) -> bool:
    """A script or a child counts as one long cell."""
    return kernel.executing or kernel.memory.holdings.is_unattended


def is_expected(kernel: Kernel, now: float) -> bool:
    """It may be about to use the GPU: it has been typed in since its last cell, or has just begun one."""
    hinted_at, changed_at = kernel.memory.hinted_at, kernel.memory.cell_changed_at
    return (kernel.executing or hinted_at >= changed_at) and now - max(
        hinted_at, changed_at
    ) < EXPECTED_SECONDS


def next_share(kernel: Kernel, now: float) -> float:
    """How much of an idle kernel's memory is parked before others are asked, or 0 if all of it is.

    Among kernels in recent use nobody can tell whose cell comes next, so each gives a part and wakes sooner.
    """
    memory = kernel.memory
    if now - _last_seen(kernel) >= RECENT_SECONDS or not memory.held:
        return 0
    parked = sum(memory.holdings.parked.values()) / memory.held
    return max(FIRST_SHARE, (parked // FURTHER_SHARE + 1) * FURTHER_SHARE)


def first_to_go(kernel: Kernel, now: float) -> tuple[bool, int, float, float]:
    """The order among idle kernels: the lowest class first, and in it the longest idle."""
    return is_expected(kernel, now), -kernel.level, next_share(kernel, now), _last_seen(kernel)


def _last_seen(kernel: Kernel) -> float:
    return max(kernel.memory.used_gpu_at, kernel.memory.hinted_at)
