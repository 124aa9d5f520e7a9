"""A whole soak: the kernels, rounds of faults, and a search for leaks after each."""

from __future__ import annotations

import contextlib
import queue
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.soak import plan
from benchmarks.soak.faults import Injector
from benchmarks.soak.host import Host
from benchmarks.soak.kernel import Kernel
from benchmarks.soak.leaks import Audit
from benchmarks.soak.plan import Kind
from benchmarks.soak.record import Record
from benchmarks.soak.users import CHECK, HANG_SECONDS, UNSCHEDULED, SoleUser, User, Victim
from jupyter_gpushare.model.errors import BrokerError

# Enough for the card to count as crowded. The first of each has a child.
BYSTANDERS, VICTIMS = 5, 2
MOST_SPARES = 3
# The card's free memory, in units of a bystander's data and stack. The users want 8, so some must be parked.
# Stopped victims cannot be parked, but a bystander fits beside them, so no bystander may be refused memory.
ROOM = 5.25
ROOM_FOR_ALL = 20
SETTLE_SECONDS = 15
PARK_GAP_SECONDS = 1


class Soak:
    def __init__(self, host: Host, record: Record, faults: int, seed: int, is_roomy: bool) -> None:
        self._host, self._record, self._seed = host, record, seed
        self._room = ROOM_FOR_ALL if is_roomy else ROOM
        aims = plan.COMPUTE_AIMS if is_roomy else plan.AIMS
        kinds = set(Kind) if host.machine else set(Kind) - {Kind.FULL_DISK, Kind.LOSE_GPU}
        self._rounds = plan.rounds(faults, seed, kinds, len(host.gpus_to_lose) - 1, aims)
        self._spares: queue.Queue[Kernel] = queue.Queue()
        self._wanted_spares = min(faults // 30, MOST_SPARES)
        roles = [User] * BYSTANDERS + [Victim] * VICTIMS + ([SoleUser] if host.gpus_to_lose else [])
        self._users = [
            role(
                f"{role.role} {number}", host, record, self._spares, seed, has_child=number in (0, BYSTANDERS)
            )
            for number, role in enumerate(roles)
        ]
        self._injector, self._audit = Injector(host, self._users, record, seed), Audit(host)
        self._ending, self._starting = threading.Event(), threading.Lock()
        self._helpers = [threading.Thread(target=job, daemon=True) for job in (self._supply, self._park)]

    def run(self) -> None:
        try:
            self._begin()
            for faults in self._rounds:
                for user in self._users:
                    user.should_rest.clear()
                    user.is_resting.clear()
                self._injector.inject_all(faults)
                self._injector.heal()
                self._rest()
                self._search()
                self._record.say(f"{self._record.hits.total()} faults, {len(self._record.failures)} failures")
            self._close_kernels()
            self._expect_none(lambda: self._audit.search({}, []))
            if "Traceback" in (log := self._host.log()):
                self._record.fail(
                    f"The broker's log has an exception:\n{log[log.index('Traceback') :][:3000]}"
                )
            self._host.stop_broker()
            self._expect_none(lambda: self._audit.strays(set()) + self._sockets())
        except TimeoutError as error:
            self._record.fail(f"{error}\n{self._host.describe()}")
        finally:
            self._injector.heal()
            self._close_kernels()
            for process in self._host.processes():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

    def _begin(self) -> None:
        for kernel in [Kernel(self._host) for _ in range(len(self._users) + self._wanted_spares)]:
            self._spares.put(kernel.warm_up())
        for user in self._users:
            user.start()
        self._helpers[0].start()
        self._rest()
        # Whatever a first park and wake leave open for good is no leak.
        self._park_all()
        for user in self._users:
            user.is_resting.clear()
        self._rest()
        self._audit.remember(self._kernels_in_use().values())
        # The card is filled once every context exists, since their size is not known beforehand.
        self._park_all()
        looks = (kernel.gate.look() for kernel in self._kernels_in_use().values())
        room = int(self._room * (self._host.unit + max(look.shrunk for look in looks if look)))
        self._host.filler_pid = self._host.fill(self._host.gpu, room, least=room)
        held = sum(user.size() for user in self._users if not isinstance(user, SoleUser))
        self._record.setting["data"] = f"{held >> 20} MiB, and contexts' stacks, in room for {room >> 20}"
        self._helpers[1].start()
        self._search()
        self._record.say("ready")

    def _park_all(self) -> None:
        for kernel in self._kernels_in_use().values():
            self._host.park(kernel.id, SETTLE_SECONDS)

    def _rest(self) -> None:
        """Every kernel ends its cell, and checks its data."""
        for user in self._users:
            user.should_rest.set()
        deadline = time.monotonic() + 3 * HANG_SECONDS
        while late := [user for user in self._users if not user.is_resting.is_set()]:
            # Kernels that fail before any fault would be replaced for ever.
            is_hopeless = self._record.failures and not self._record.hits
            if is_hopeless or time.monotonic() > deadline or not all(user.is_alive() for user in late):
                raise TimeoutError(f"No rest came to {', '.join(user.name for user in late)}.")
            time.sleep(0.02)

    def _search(self) -> None:
        def leaks() -> list[str]:
            # A kernel that is starting would be taken for a stray.
            with self._starting:
                return self._audit.search(self._kernels_in_use(), list(self._spares.queue))

        self._expect_none(leaks)
        # An exclusive cell is admitted only if no other holds a slot.
        user = self._users[0]
        cell = user.run_cell(user.kernel, f"%%gpushare --exclusive\n{CHECK}") if user.kernel else None
        if cell and UNSCHEDULED in cell.stream:
            self._record.fail(f"With no fault in force, a cell was not scheduled: {cell.stream}")
        self._record.count("searches for leaks")

    def _expect_none(self, find: Callable[[], list[str]]) -> None:
        deadline = time.monotonic() + SETTLE_SECONDS
        while (found := find()) and time.monotonic() < deadline:
            time.sleep(0.1)
        for text in found:
            self._record.fail(text)

    def _sockets(self) -> list[str]:
        return [f"The socket {path} is left." for path in self._host.runtime.rglob("*") if path.is_socket()]

    def _kernels_in_use(self) -> dict[str, Kernel]:
        return {user.name: user.kernel for user in self._users if user.kernel}

    def _supply(self) -> None:
        while not self._ending.wait(0.02):
            if self._spares.qsize() < self._wanted_spares + len(self._users) - len(self._kernels_in_use()):
                with self._starting:
                    self._spares.put(Kernel(self._host).warm_up())

    def _park(self) -> None:
        """As a user of the panel might."""
        draws = random.Random(self._seed)
        while not self._ending.wait(draws.uniform(0, 2 * PARK_GAP_SECONDS)):
            if all(user.is_resting.is_set() for user in self._users):
                continue
            user = draws.choice(self._users)
            with contextlib.suppress(BrokerError):
                if (kernel := user.kernel) and self._host.park(kernel.id, 1).startswith("Parked"):
                    self._record.count(f"{user.role}s parked from outside")

    def _close_kernels(self) -> None:
        self._ending.set()
        for user in self._users:
            user.should_end.set()
            user.should_rest.set()
        for thread in (*self._users, *self._helpers):
            if thread.is_alive():
                thread.join()
        kernels = [
            *self._kernels_in_use().values(),
            *(self._spares.get() for _ in range(self._spares.qsize())),
        ]
        for user in self._users:
            user.kernel = None
        with ThreadPoolExecutor(max(len(kernels), 1)) as pool:
            list(pool.map(Kernel.close, kernels))
