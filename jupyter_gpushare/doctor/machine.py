"""One picture of the GPUs, from what NVML and CUDA each say. Either may be broken."""

from dataclasses import dataclass
from functools import cached_property

from jupyter_gpushare.doctor.tasks import Children
from jupyter_gpushare.nvidia.child import NoAnswer
from jupyter_gpushare.nvidia.nvml import Inventory, ListedCard, take_inventory
from jupyter_gpushare.nvidia.startup import Startup, VisibleDevice, try_cuda

ANSWER_SECONDS = 3.5
PATIENT_SECONDS = 15
"""For a run that is slow anyway: cards without persistence mode can take this long to wake."""


@dataclass(frozen=True)
class Card:
    label: str
    uuid: str
    name: str
    capability: tuple[int, int]


@dataclass(frozen=True)
class Machine:
    nvml: Inventory | NoAnswer
    cuda: Startup | NoAnswer

    @property
    def listed(self) -> tuple[ListedCard, ...]:
        return self.nvml.cards if isinstance(self.nvml, Inventory) else ()

    @property
    def visible(self) -> tuple[VisibleDevice, ...] | None:
        """What a program started now would get, in CUDA's order. None if CUDA does not start."""
        return self.cuda.devices if isinstance(self.cuda, Startup) and not self.cuda.problem else None

    @property
    def cuda_version(self) -> tuple[int, int] | None:
        return self.cuda.cuda_version if isinstance(self.cuda, Startup) else None

    @cached_property
    def cards(self) -> list[Card]:
        """Those that code has to suit: the visible ones, or failing that all."""
        return [
            Card(self.label(card.uuid), card.uuid, card.name, card.capability)
            for card in self.visible or self.listed
            if card.uuid and card.name and card.capability
        ]

    def label(self, uuid: str) -> str:
        """By nvidia-smi's number, where there is one."""
        return next((f"GPU {card.index}" for card in self.listed if card.uuid == uuid), uuid)


def look_at_machine(children: Children, seconds: float = ANSWER_SECONDS) -> Machine:
    nvml = children.ask(take_inventory, seconds=seconds)
    cuda = children.ask(try_cuda, seconds=seconds)
    return Machine(nvml.result(), cuda.result())
