"""Whole programs on one card, against the pure scheduler. Sizes are MiB.

A program is a generator that yields once for each step of time. Its process does what a gate does: it takes
free memory without asking, asks when there is none, and stands still while any of its memory is parked.
"""

import itertools
import random
from dataclasses import dataclass

from jupyter_gpushare.model.status.snapshot import GpuStatus
from jupyter_gpushare.scheduling import events
from tests.scheduling.world import World

MIB = 1 << 20
TOTAL, CONTEXT, STACK = 16_000, 500, 200
STEP = 0.125
TURN_SECONDS = 4


class OutOfMemory(Exception):
    pass


class Interrupted(Exception):
    pass


@dataclass(eq=False)
class Block:
    size: int
    is_fixed: bool
    is_parked: bool = False


def sizes(mebibytes):
    return {"A": mebibytes * MIB} if mebibytes else {}


class Process:
    def __init__(self, machine, kernel):
        self.machine, self.kernel, self.number = machine, kernel, next(machine.numbers)
        self.blocks, self.cache, self.context, self.shrunk = [], [], 0, 0
        self.is_away = self.claims = False
        self.demand = self.reply = self.interrupt_at = None
        self.worked = 0
        machine.processes.append(self)

    def total(self, **like):
        return sum(b.size for b in self.blocks if all(getattr(b, key) == like[key] for key in like))

    @property
    def on_gpu(self):
        return self.context - self.shrunk + self.total(is_parked=False)

    def start_cuda(self):
        for failures in itertools.count():
            if (yield from self._ask("context", 32 << failures // 2, is_fixed=True)) == "refused":
                raise OutOfMemory("no context")
            has_room = self.machine.free >= CONTEXT
            self.context = CONTEXT * has_room
            self._stop_asking()
            if has_room:
                return

    def allocate(self, size, is_fixed=False):
        """As PyTorch does if it has a cache, and otherwise as a program that takes a refusal as final."""
        is_fixed |= not self.machine.declared[self.kernel][0].parks
        while True:
            yield from self.wake()
            must_ask = is_fixed and self.machine.scheduler.offers().ask_first
            if must_ask or self.machine.free < size:
                reply = yield from self._ask("allocation", size, is_fixed, will_retry=bool(self.cache))
                if reply == "refused":
                    self._stop_asking()
                    if not self.cache:
                        raise OutOfMemory(f"{size} MiB")
                    self.empty_cache()
                    continue
            has_room = not self.is_away and self.machine.free >= size
            if has_room:
                self.blocks.append(block := Block(size, is_fixed))
            self._stop_asking()
            if has_room:
                return block

    def free(self, block):
        self.blocks.remove(block)
        self.machine.report(self.kernel)

    def empty_cache(self):
        while self.cache:
            self.free(self.cache.pop())

    def work(self, seconds):
        try:
            while seconds > 0:
                if self.is_away:
                    self._claim(False)
                    yield from self.wake()
                self._claim(True)
                if not self.machine.held(self.kernel):
                    seconds, self.worked = seconds - STEP, self.worked + STEP
                yield
        finally:
            self._claim(False)

    def wake(self):
        while self.is_away:
            size = self.total(is_parked=True) + self.shrunk
            if size and (yield from self._ask("wake", size)) != "go":
                continue
            if self.machine.free >= self.total(is_parked=True) + self.shrunk:
                self.is_away, self.shrunk = False, 0
                for block in self.blocks:
                    block.is_parked = False
            self._stop_asking()

    def park(self, size):
        before = self.on_gpu
        self.shrunk = STACK if self.context else 0
        for block in self.blocks:
            block.is_parked |= not block.is_fixed and before - self.on_gpu < size
        self.is_away |= self.on_gpu < before
        return before - self.on_gpu

    def exit(self):
        self.machine.processes.remove(self)
        self.machine.report(self.kernel)

    def _ask(self, kind, size, is_fixed=False, will_retry=False):
        episode, self.reply = next(self.machine.numbers), "again"
        for _ in itertools.count():
            if kind == "wake" and size != self.total(is_parked=True) + self.shrunk:
                return None
            if kind != "wake" and self.is_away:
                self._stop_asking()
                return None
            if self.interrupt_at and self.machine.now >= self.interrupt_at:
                self.interrupt_at = None
                self._stop_asking()
                raise Interrupted
            if self.reply in ("go", "refused"):
                yield from sleep(self.machine.random.choice([0, 0, STEP, 3 * STEP]))
                return self.reply
            if self.reply == "again":
                free = {"A": self.machine.free * MIB} if self.context else {}
                serial, self.reply = next(self.machine.numbers), None
                self.demand = events.Demand(
                    self.number, episode, serial, kind, sizes(size), free, is_fixed, will_retry
                )
                self.machine.report(self.kernel)
            else:
                yield

    def _stop_asking(self):
        self.demand = None
        self.machine.report(self.kernel)

    def _claim(self, claims):
        if claims != self.claims:
            self.claims = claims
            self.machine.report_claim(self.kernel)


def sleep(seconds):
    for _ in range(round(seconds / STEP)):
        yield


class Machine(World):
    def __init__(self, seed, **config):
        self.random, self.numbers = random.Random(seed), itertools.count(1)
        several = self.random.choice([False, True])
        super().__init__(
            memory_turn=TURN_SECONDS,
            serves_several_users=several,
            headroom_share=self.random.choice([0, 1 / 160]),
            **config,
        )
        self.processes, self.running, self.results, self.parking = [], {}, {}, []
        self.hinted, self.failing_parks = {}, 0
        self.sample_card()

    @property
    def free(self):
        free = TOTAL - sum(process.on_gpu for process in self.processes)
        assert free >= 0
        return free

    def of(self, kernel):
        return [process for process in self.processes if process.kernel == kernel]

    def start(self, name, program, priority="normal", parks=True):
        self.attach(name, priority, parks=parks, user=self.random.choice(["one", "two"]))
        self.running[name] = program(Process(self, name))

    def execute(self, name, *cell, **more):
        super().execute(name, *cell, **more)
        self.obey()

    def report(self, kernel):
        own = self.of(kernel)
        demands = sorted((p.demand for p in own if p.demand), key=lambda demand: demand.kind == "wake")
        movable = {p: [b.size for b in p.blocks if not b.is_fixed and not b.is_parked] for p in own}
        holdings = events.Holdings(
            resident=sizes(sum(p.total(is_parked=False) for p in own)),
            movable=sizes(sum(map(sum, movable.values()))),
            parked=sizes(sum(p.total(is_parked=True) for p in own)),
            is_parked=any(p.is_away for p in own) and not any(movable[p] for p in own if not p.is_away),
            is_unattended=len(own) > 1,
            demand=demands[0] if demands else None,
            largest=sizes(max(itertools.chain([0], *movable.values()))),
            stack=sizes(sum(STACK - p.shrunk for p in own if p.context)),
            shrunk=sizes(sum(p.shrunk for p in own)),
        )
        if holdings != self.scheduler.kernels[kernel].memory.holdings:
            self.tell(events.MemoryChanged(kernel, holdings))
        self.obey()

    def report_claim(self, kernel):
        gpus = frozenset("A" * any(process.claims for process in self.of(kernel)))
        self.tell(events.ClaimChanged(kernel, gpus, bool(gpus) and self.held(kernel), frozenset("A")))

    def sample_card(self):
        self.now += 1e-6
        card = GpuStatus(0, "A", "card", TOTAL * MIB, (TOTAL - self.free) * MIB, self.free * MIB, 0, ())
        held = {name: sizes(sum(process.on_gpu for process in self.of(name))) for name in self.declared}
        self.tell(events.GpusSampled(self.now, (card,), held))

    def obey(self):
        while self.others:
            self.now += 1e-6
            match self.others.pop(0):
                case events.Resample():
                    self.sample_card()
                case events.Park() as order:
                    self.parking.append((self.now + self.random.choice([0, 0.2, 0.6]), order))
                case events.Wake(kernel):
                    self.hinted[kernel] = (step for process in self.of(kernel) for step in process.wake())
                case events.CallOffWake(kernel) if self.hinted.pop(kernel, None):
                    for process in self.of(kernel):
                        process._stop_asking()
                case events.Answer(kernel, demand, reply):
                    for process in self.of(kernel):
                        process.reply = reply if process.demand == demand else process.reply

    def end_parks(self):
        for entry in [entry for entry in self.parking if entry[0] <= self.now]:
            self.parking.remove(entry)
            order = entry[1]
            own = self.of(order.kernel)
            if order.kernel not in self.declared:
                continue
            is_in_use = order.kind == "park if idle" and any(p.claims or p.demand for p in own)
            if is_in_use or (self.failing_parks and self.random.random() < self.failing_parks):
                self.tell(events.ParkEnded(order.kernel, "busy"))
                continue
            left = order.sizes["A"] // MIB if order.sizes else TOTAL
            for process in own:
                left -= process.park(left) if left > 0 else 0
            self.report(order.kernel)
            self.tell(events.ParkEnded(order.kernel, "done"))

    def run_until(self, names, seconds):
        """The results of those programs, without any that has not ended by then."""
        for step in range(round(seconds / STEP)):
            if self.results.keys() >= set(names):
                break
            for name, program in self.random.sample(list(self.running.items()), len(self.running)):
                try:
                    next(program)
                except (StopIteration, OutOfMemory) as end:
                    self.results[name] = getattr(end, "value", end)
                    del self.running[name]
            for waking in list(self.hinted.values()):
                next(waking, None)
            self.now += STEP
            self.end_parks()
            for name, kernel in self.scheduler.active.copy().items():
                if kernel.compute.claim and self.held(name) and not kernel.compute.drained:
                    self.report_claim(name)
            self.sample_card() if step % 4 == 0 else None
            self.tell(events.Tick())
            self.obey()
        return {name: self.results[name] for name in names if name in self.results}
