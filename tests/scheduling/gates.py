"""A world with memory. Sizes are GiB, on cards of 16."""

import itertools
import math
from dataclasses import replace

from jupyter_gpushare.scheduling import events
from tests.scheduling.world import GIB, World, card

IN_PIECES = {"largest": {"A": GIB}}
"""Holdings that can be parked a GiB at a time. Otherwise a kernel has one allocation."""


class Card(World):
    """Plays the gates too: they move memory at once, and read the card whenever they are asked to."""

    def __init__(self, gpus="A", **policy):
        super().__init__(**policy)
        self.resident, self.parked, self.wanted, self.extras = {}, {}, {}, {}
        self.parks, self.replies, self.stubborn = [], {}, {}
        self.retrying, self.pauses = set(), []
        self.nvml_hangs, self.wanted_on = False, {}
        self.gpus, self.homes = gpus, {}
        """Each kernel's memory is on the first GPU that it had."""
        self._numbers = itertools.count(1)
        self.settle()

    def add(self, name, size, priority="normal", idle=0, holdings=None, **options):
        self.attach(name, priority, **{"parks": True, **options})
        self.homes[name] = options.get("gpus", "A")[0]
        self.resident[name], self.parked[name], self.extras[name] = size, 0, holdings or {}
        self.report(name)
        self.pass_time(idle)

    def leave(self, name):
        for known in (self.resident, self.parked, self.wanted):
            known.pop(name, None)
        super().leave(name)

    def free(self, gpu):
        return 16 - sum(size for name, size in self.resident.items() if self.homes[name] == gpu)

    def report(self, name):
        gpu = self.homes[name]

        def sizes(size):
            return {gpu: int(size * GIB)} if size else {}

        demand = None
        if name in self.wanted:
            episode, kind, size = self.wanted[name]
            where = self.wanted_on.get(name) or gpu
            demand = events.Demand(
                0,
                episode,
                next(self._numbers),
                kind,
                {where: int(size * GIB)} if size else {},
                {where: int(self.free(where) * GIB)},
                will_retry=name in self.retrying,
            )
        held, parked = sizes(self.resident[name]), sizes(self.parked[name])
        holdings = events.Holdings(held, held, parked, bool(parked), demand=demand)
        self.tell(events.MemoryChanged(name, replace(holdings, **self.extras[name])))

    def want(self, name, size=None, will_retry=False, kind="allocation", gpu=None):
        """An allocation; or with no size, a wake."""
        self.replies.pop(name, None)
        (self.retrying.add if will_retry else self.retrying.discard)(name)
        self.wanted[name] = next(self._numbers), kind if size else "wake", size or self.parked[name]
        self.wanted_on[name] = gpu
        self.report(name)
        self.settle()
        return self.replies.get(name)

    def settle(self):
        self.others.append(events.Resample())
        while self.others:
            self.now += 1e-6
            match self.others.pop(0):
                case events.Resample() if not self.nvml_hangs:
                    cards = tuple(card(gpu, self.free(gpu)) for gpu in self.gpus)
                    held = {k: {self.homes[k]: int(size * GIB)} for k, size in self.resident.items() if size}
                    self.tell(events.GpusSampled(self.now, cards, held))
                case events.Park(name) as park if name in self.resident:
                    self._park(name, park)
                case events.Wake(name):
                    self.wanted[name] = next(self._numbers), "wake", self.parked[name]
                    self.report(name)
                case events.CallOffWake(name):
                    del self.wanted[name]
                    self.report(name)
                case events.PausePark(name, is_paused):
                    self.pauses.append((name, is_paused))
                case events.Answer(name, demand, reply) if demand.episode in self.wanted.get(name, ())[:1]:
                    self._answer(name, reply)

    def pass_time(self, seconds):
        for _ in range(round(seconds / 0.25)):
            self.now += 0.25
            self.tell(events.Tick())
            self.settle()

    def use(self, name):
        """A moment of GPU work."""
        self.claim(name)
        self.tell(events.ClaimChanged(name, frozenset(), used=frozenset("A")))

    def hint(self, name):
        self.tell(events.WakeHinted(name))
        self.settle()

    def work(self, name):
        self.execute(name)
        self.claim(name)

    def _park(self, name, park):
        outcome = self.stubborn.get(name, "done")
        if outcome == "done":
            self.parks.append(f"{name} deeply" if park.deep else name)
            moved = self.resident[name]
            if park.sizes and "largest" in self.extras[name]:
                moved = min(moved, math.ceil(park.sizes[self.homes[name]] / GIB))
            self.parked[name] += moved
            self.resident[name] -= moved
            if self.parked[name] and (self.scheduler.kernels[name].compute.claim or name in self.wanted):
                self.release(name)
                self.wanted[name] = next(self._numbers), "wake", self.parked[name]
            self.report(name)
        if outcome != "never":
            self.tell(events.ParkEnded(name, outcome))

    def _answer(self, name, reply):
        if reply != "again":
            _, kind, size = self.wanted.pop(name)
            self.replies[name] = reply
            if reply == "go":
                assert size <= self.free(self.homes[name]), "told to go with no room"
                self.resident[name] += size
                self.parked[name] *= kind != "wake"
        self.report(name)
