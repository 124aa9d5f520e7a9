"""Wakes a kernel that someone has turned to, before they run a cell.

Such a wake stands behind everyone, parks only kernels that nobody is using, and is given up if it finds none.
"""

from jupyter_gpushare.scheduling.events import CallOffWake, Instruction, Wake
from jupyter_gpushare.scheduling.kernel import Kernel

WAIT_SECONDS = 3.0
# A gate's demand outlasts the order for a moment. If it stands after that, a call is waiting.
WITHDRAWAL_SECONDS = 0.25


def wake(kernel: Kernel, draining: frozenset[str], now: float) -> list[Instruction]:
    """If it was hinted at just now. What someone parked on purpose stays parked."""
    memory = kernel.memory
    is_left_alone = memory.parked_on_request or draining & kernel.reach or kernel.forbidden & kernel.reach
    is_busy = kernel.executing or memory.need or memory.leaving or memory.hint_wake_since is not None
    if not memory.holdings.is_parked or is_left_alone or is_busy or now - memory.hinted_at > WAIT_SECONDS:
        return []
    memory.hint_wake_since = now
    return [Wake(kernel.id)]


def follow(kernel: Kernel, now: float) -> list[Instruction]:
    """A cell that has begun asks for the wake by itself, if it needs the GPU."""
    memory, instructions = kernel.memory, list[Instruction]()
    if (since := memory.hint_wake_since) is not None and (
        kernel.executing or not memory.holdings.is_parked or now - since >= WAIT_SECONDS
    ):
        memory.hint_wake_since, memory.hint_wake_ended = None, now
        instructions += [CallOffWake(kernel.id)] if memory.holdings.is_parked else []
    if (need := memory.need) and need.is_hinted and not is_for_a_hint(kernel, now):
        need.is_hinted, need.since = False, now
        memory.begin_turn(now)
    return instructions


def is_for_a_hint(kernel: Kernel, now: float) -> bool:
    memory = kernel.memory
    return memory.hint_wake_since is not None or now - memory.hint_wake_ended < WITHDRAWAL_SECONDS
