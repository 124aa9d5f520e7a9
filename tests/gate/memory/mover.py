"""A puppet whose memory can be parked. The test orders moves and replies to demands. Sizes are in MiB."""

import time

from tests.gate.memory.worker import MIB, ROOT
from tests.gate.puppet import Puppet
from tests.site import eventually


class Mover(Puppet):
    grants_contexts = False

    def __init__(self, site, has_context, host_headroom):
        self.site, self.gpus, self._replied = site, site.machine.uuids, 0
        env = {"JUPYTER_GPUSHARE_MEMORY": f"1 0 0 1 {site.runtime}", "PUPPET_STARTS_BARE": "1"}
        super().__init__(site, host_headroom=host_headroom, PYTHONPATH=ROOT, **env)
        assert self.run("from tests.gate.memory.cells import *") is None
        if has_context:
            assert self.grant("gpu.context") is None

    @property
    def report(self):
        return self.pages.memory()

    def sizes(self, field):
        """One for each GPU."""
        return [getattr(self.report, field).get(gpu, 0) / MIB for gpu in self.gpus]

    def hold(self, *sizes):
        assert self.run(f"held = [Data(size) for size in {sizes}]") is None
        return self

    def begin_park(self, *sizes, kind="park"):
        """With a size for each GPU, or with none for everything."""
        wanted = {gpu: size * MIB for gpu, size in zip(self.gpus, sizes, strict=False)}
        order = self.pages.move(kind, wanted or None)
        self.nudge()
        return order

    def outcome_of(self, order):
        eventually(lambda: self.report.move_done == order)
        return self.report.move_outcome

    def park(self, *sizes, kind="park"):
        return self.outcome_of(self.begin_park(*sizes, kind=kind))

    def time_move(self, kind, *sizes):
        """In seconds. It spins, so that it replies to a wake's demand at once."""
        began, order = time.perf_counter(), self.begin_park(*sizes, kind=kind)
        while (report := self.report).move_done != order:
            assert time.perf_counter() - began < 60
            if report.demand not in (0, self._replied):
                self.reply("go")
        assert report.move_outcome == "done"
        return time.perf_counter() - began

    def offer(self, room=None, ask_first=(), keeps_host_pages=False, ask_below=0):
        self.pages.offer(
            {} if room is None else {self.gpus[0]: room * MIB},
            ask_first,
            keeps_host_pages,
            dict.fromkeys(self.gpus, ask_below * MIB),
        )
        self.nudge()

    def demand(self):
        """The report, once it has a demand that has had no reply."""
        return eventually(lambda: (report := self.report).demand not in (0, self._replied) and report)

    def reply(self, reply):
        report = self.demand()
        self._replied = report.demand
        self.pages.answer(report.demand, reply)
        self.nudge()
        return report

    def grant_until_finished(self):
        while not self.has_finished(0.005):
            if self.report.demand not in (0, self._replied):
                self.reply("go")
        return self.result()

    def grant(self, code):
        """Runs the code, and says "go" to each of its demands."""
        self.submit(code)
        return self.grant_until_finished()

    def is_intact(self):
        return self.grant("result = all(data.is_intact() for data in held)") is True
