"""What a kernel's gate is doing, from its shared pages. A park is over before `status` could show it."""

from __future__ import annotations

import ctypes
import os
from dataclasses import dataclass
from pathlib import Path

from jupyter_gpushare.gate.layout import PAGE_BYTES, PAGES_LAYOUT, Orders, Report


def state_of(orders: Orders, report: Report) -> str:
    if orders.layout != PAGES_LAYOUT:
        return "unknown" if orders.layout else "no broker"
    if report.park_state in ("leaving", "returning"):
        return "parking" if report.park_state == "leaving" else "waking"
    if report.demand:
        return "waiting for memory"
    if report.park_state == "away":
        return "parked"
    if report.claimed:
        return "yielding" if orders.gate % 2 else "running"
    return "idle"


@dataclass(frozen=True)
class Look:
    state: str
    is_away: bool
    """Whether its next GPU call would wait for a wake."""
    resident: int
    parked: int
    host_spare: int


class StateReader:
    """For a child of this process that has attached. Its pages keep their addresses under a new broker."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._addresses: list[int] = []

    def read(self) -> str:
        try:
            return state_of(*pages) if (pages := self._pages()) else "no broker"
        except OSError:
            return "unknown"

    def look(self) -> Look | None:
        """None before it has used the GPU, and after its end."""
        try:
            if not (pages := self._pages()):
                return None
        except OSError:
            return None
        report = pages[1]
        devices = report.devices[: report.device_count]
        return Look(
            state_of(*pages),
            report.park_state != "here",
            sum(device.memory_resident for device in devices),
            sum(device.memory_parked for device in devices),
            report.host_spare,
        )

    def _pages(self) -> tuple[Orders, Report] | None:
        if not self._addresses:
            lines = Path(f"/proc/{self._pid}/maps").read_text().splitlines()
            found = [line for name in ("orders", "report") for line in lines if f":gpushare-{name}" in line]
            if len(found) != 2:
                return None
            self._addresses = [int(line.partition("-")[0], 16) for line in found]
        with open(f"/proc/{self._pid}/mem", "rb", buffering=0) as memory:
            pages = [os.pread(memory.fileno(), PAGE_BYTES, address) for address in self._addresses]
        orders, report = (ctypes.create_string_buffer(page, PAGE_BYTES) for page in pages)
        return Orders(orders), Report(report)
