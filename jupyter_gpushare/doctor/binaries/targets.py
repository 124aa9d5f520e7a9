"""Which GPUs a piece of compiled code can run on.

A cubin runs on its own major capability, with an equal or higher minor. PTX runs on its own capability and
every later one, once the driver has compiled it, which needs a driver as new as the toolkit that wrote it.
An `a` variant of either runs on exactly its own capability, and an `f` variant stays within its major.
"""

from dataclasses import dataclass
from typing import Literal

Version = tuple[int, int]
Variant = Literal["", "a", "f"]
OLDEST_CAPABILITY = {11: (3, 5), 12: (5, 0), 13: (7, 5)}
"""That each major version of CUDA supports."""
OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}


@dataclass(frozen=True, order=True)
class Target:
    is_ptx: bool
    capability: Version
    variant: Variant = ""
    needs_cuda: Version = (0, 0)
    """Of the driver that compiles this PTX."""

    def __str__(self) -> str:
        return f"{'compute' if self.is_ptx else 'sm'}_{digits(self.capability)}{self.variant}"

    def suits(self, card: Version) -> bool:
        if self.variant == "a":
            return card == self.capability
        crosses_majors = self.is_ptx and not self.variant
        return card >= self.capability and (crosses_majors or card[0] == self.capability[0])

    def runs(self, card: Version, driver_cuda: Version | None) -> bool:
        return self.suits(card) and (driver_cuda is None or self.needs_cuda <= driver_cuda)


def digits(capability: Version) -> str:
    return f"{capability[0]}{capability[1]}"


def cuda_of_ptx(version: Version) -> Version:
    """The CUDA release that brought this version of PTX. 12.6 brought none, which shifts the later 12s."""
    major, minor = version
    return major + 4, minor + (major == 8 and minor >= 6)
