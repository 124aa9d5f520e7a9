"""Searches a host at rest for whatever the faults have left behind."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import psutil

from benchmarks.soak.host import Host
from benchmarks.soak.kernel import Kernel
from jupyter_gpushare.model.errors import BrokerError

PAGES = "shared pages"
Resources = Counter[str]
OPENED_LATE = Counter(
    {
        "store": 1,
        # ipykernel gives a thread a ZeroMQ socket at its first output. One says what a cell waits for, and
        # one passes on what the gate writes to stderr.
        "anon_inode:[eventfd]": 2,
        # From the first deep park on.
        "/memfd:gpushare-checkpoint (deleted)": 2,
        # For the block that a child has opened, until that is parked.
        "/memfd:simulated-gpu-memory (deleted)": 1,
    }
)
HANG_UP_SECONDS = 0.1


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
    found[PAGES] = len(re.findall("memfd:gpushare-(orders|report)", Path(f"/proc/{pid}/maps").read_text()))
    return found


def growth(name: str, before: Resources, after: Resources) -> list[str]:
    allowed = before + OPENED_LATE
    return [f"{name} has {after[kind]} of {kind}, and had {before[kind]}." for kind in after - allowed]


class Audit:
    """It compares each kernel and broker with how the first ones were, before any fault."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._kernel: defaultdict[bool, Resources] = defaultdict(Counter)
        """By whether it has a child."""
        self._child: Resources = Counter()
        self._broker: Resources = Counter()

    def remember(self, kernels: Iterable[Kernel]) -> None:
        for kernel in kernels:
            self._kernel[bool(kernel.child)] |= resources_of(kernel.process.pid)
            if kernel.child:
                self._child |= resources_of(kernel.child.pid)
        if broker := self._host.broker():
            self._broker = resources_of(broker.pid)

    def search(self, kernels_in_use: Mapping[str, Kernel], spares: Sequence[Kernel]) -> list[str]:
        children = {name: kernel.child.pid for name, kernel in kernels_in_use.items() if kernel.child}
        pids = {*children.values(), *(kernel.process.pid for kernel in kernels_in_use.values())}
        try:
            status, broker = self._host.snapshot(), self._host.broker()
            if broker is None:
                return ["No broker is running."]
            time.sleep(HANG_UP_SECONDS)  # For it to close the connections that have just asked.
            held = resources_of(broker.pid)
            found = growth("The broker", self._broker, held)
            if held[PAGES] != 2 * len(pids):
                found.append(f"The broker has {held[PAGES]} shared pages for {len(pids)} processes.")
            for name, kernel in kernels_in_use.items():
                held = resources_of(kernel.process.pid)
                found += growth(name, self._kernel[bool(kernel.child)], held)
                if held[PAGES] != 2:
                    found.append(f"{name} has {held[PAGES]} shared pages.")
                if kernel.forks_done() != kernel.forks:
                    found.append(f"{name} has made {kernel.forks_done()} of {kernel.forks} forks.")
            for name, pid in children.items():
                found += growth(f"The child of {name}", self._child, resources_of(pid))
        except (BrokerError, OSError) as error:
            return [str(error)]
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
