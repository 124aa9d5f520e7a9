"""Searches a host at rest for whatever the faults have left behind."""

from __future__ import annotations

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import psutil

from benchmarks.soak.host import Host
from benchmarks.soak.kernel import Kernel
from jupyter_gpushare.model.errors import BrokerError

PAGES = "shared pages"
Resources = Counter[str]
# The broker opens its store when it needs it. ipykernel gives a thread a ZeroMQ socket at its first output,
# and the thread that says what a cell waits for may not have had any yet.
OPENED_LATE = Counter({"store": 1, "anon_inode:[eventfd]": 1})


def resources_of(pid: int) -> Resources:
    """A process's descriptors by kind, and the gates' pages that it has mapped."""
    found: Resources = Counter()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            target = os.readlink(link)
            if target.startswith("/dev/nvidia"):
                continue  # The driver opens these as it pleases.
            kind = (
                "file"
                if target.startswith("/") and "memfd:" not in target
                else re.sub(r":\[\d+]", "", target)
            )
            found["store" if target.endswith(".sqlite") else kind] += 1
    found[PAGES] = Path(f"/proc/{pid}/maps").read_text().count("memfd:gpushare-")
    return found


def growth(name: str, before: Resources, after: Resources) -> list[str]:
    allowed = before + OPENED_LATE
    return [f"{name} has {after[kind]} of {kind}, and had {before[kind]}." for kind in after - allowed]


class Audit:
    """It compares each kernel and broker with how the first ones were, before any fault."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._kernel: Resources = Counter()
        self._broker: Resources = Counter()

    def remember(self, kernels: Iterable[Kernel]) -> None:
        for kernel in kernels:
            self._kernel |= resources_of(kernel.process.pid)
        if broker := self._host.broker():
            self._broker = resources_of(broker.pid)

    def search(self, kernels_in_use: Mapping[str, Kernel], spares: Sequence[Kernel]) -> list[str]:
        try:
            status, broker = self._host.snapshot(), self._host.broker()
            if broker is None:
                return ["No broker is running."]
            held = resources_of(broker.pid)
            found = growth("The broker", self._broker, held)
            if held[PAGES] != 2 * len(kernels_in_use):
                found.append(f"The broker has {held[PAGES]} shared pages for {len(kernels_in_use)} kernels.")
            for name, kernel in kernels_in_use.items():
                held = resources_of(kernel.process.pid)
                found += growth(name, self._kernel, held)
                if held[PAGES] != 2:
                    found.append(f"{name} has {held[PAGES]} shared pages.")
                if kernel.forks_done() != kernel.forks:
                    found.append(f"{name} has made {kernel.forks_done()} of {kernel.forks} forks.")
        except (BrokerError, OSError) as error:
            return [str(error)]
        pids = {kernel.process.pid for kernel in kernels_in_use.values()}
        if sorted(pid for row in status.kernels for pid in row.pids) != sorted(pids):
            found.append(
                f"The kernels are {sorted(pids)}, but status has {[k.pids for k in status.kernels]}."
            )
        found += [f"Not at rest: {row}" for row in status.kernels if row.state not in ("idle", "parked")]
        found += [f"Still in the queue: {entry}" for entry in status.queue]
        return found + self.strays({broker.pid, *pids, *(kernel.process.pid for kernel in spares)})

    def strays(self, expected: set[int]) -> list[str]:
        found = []
        for process in self._host.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.pid not in expected:
                    found.append(f"Process {process.pid} is left: {' '.join(process.cmdline())[-200:]}")
        return found
