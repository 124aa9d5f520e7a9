"""How many kernels a machine gets, and what each of them does when."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.common.sizes import GIB, GRANULE, MIB
from jupyter_gpushare.model.errors import SetupError

KERNELS, SIZE, CARD = 50, 2 * GIB, 80 * GIB
# Each kernel's part, and the trainer's, of the 79 GiB that such a card has free.
SHARE = 79 * GIB // (KERNELS + 1)
# A kernel's interpreter and what it has parked; and the second alone, which may take half of the RAM.
HOST_RAM_EACH, PARKED_EACH = 2 * GIB, 1152 * MIB
# A simulated context takes 64 MiB.
SIMULATED_KERNELS, SIMULATED_SIZE, SIMULATED_SHARE = 6, 32 * MIB, 82 * MIB

GROUP = 12
THINK_SECONDS, HINT_SECONDS = 10, 1
LONG_SHARE = 0.03
LONG, SHORT = "long", {"short 1": 0.033, "short 2": 0.040, "short 3": 0.047}
SECONDS_ALONE = SHORT | {LONG: 1.5}


@dataclass(frozen=True)
class Plan:
    kernels: int
    size: int
    room: int
    """The GPU memory for them and the trainer. On a card with more, another process holds the rest."""


def fit(card: int, host_total: int, host_free: int, kernels: int | None) -> Plan:
    """Kernels keep their size, and their part of the card. A smaller machine gets fewer."""
    on_card = round((KERNELS + 1) * card / CARD) - 1
    most = min(on_card, host_free // HOST_RAM_EACH, host_total // 2 // PARKED_EACH)
    if (kernels := kernels or min(most, KERNELS)) < 2:
        raise SetupError("The card or the host's RAM is too small for a class of two.")
    return Plan(kernels, SIZE, (kernels + 1) * SHARE)


def fit_simulator(kernels: int | None) -> Plan:
    kernels = kernels or SIMULATED_KERNELS
    return Plan(kernels, SIMULATED_SIZE, (kernels + 1) * SIMULATED_SHARE)


def largest_that_fits(plan: Plan, free: int, student: int, trainer: int) -> int:
    """The size that needs no parking, from what a student of the plan's size and the trainer took."""
    margin = plan.size // 64
    size = ((free - trainer) // plan.kernels - (student - plan.size) - margin) // GRANULE * GRANULE
    if size < GRANULE:
        raise SetupError(f"Without gpushare, {plan.kernels} kernels do not fit even with no data.")
    return size


def turns(seed: int, student: int, think_seconds: float) -> Iterator[tuple[float, str]]:
    """How long the student thinks, and the kind of cell that follows. Every phase gets the same."""
    draws = random.Random(f"{seed} {student}")
    while True:
        kind = LONG if draws.random() < LONG_SHARE else draws.choice(list(SHORT))
        yield draws.expovariate(1 / think_seconds), kind
