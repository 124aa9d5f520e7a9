"""A kernel without Jupyter: an attached process that runs the test's code as cells, and starts quickly."""

import ast
import select
import sys
import textwrap
from pathlib import Path

from jupyter_gpushare.client.calls import call
from jupyter_gpushare.client.discovery import find_broker
from jupyter_gpushare.model.protocol.messages import Act, Done
from tests.site import eventually

ROOT = str(Path(__file__).parents[3])
MIB = 1 << 20
CONTEXT = 64
"""What a simulated context takes, in MiB."""
PROGRAM = """
import shlex, sys
from jupyter_gpushare.binding.process import this_process
from jupyter_gpushare.model.config.options import parse_attach_line
from jupyter_gpushare.model.errors import SetupError
attached = this_process.attach(parse_attach_line(shlex.join(sys.argv[1:])), None)
print(repr(attached.kernel), flush=True)
from tests.gate.memory.cells import *
for line in sys.stdin:
    result = None
    try:
        this_process.cell_began()
        exec(eval(line))
    except KeyboardInterrupt:
        result = "interrupted"
    except SetupError:
        result = "not run"
    except DriverError as error:
        result = f"error {error.code}"
    this_process.cell_ended()
    print(repr(result), flush=True)
"""
OUT_OF_MEMORY = "error 2"


class Worker:
    def __init__(self, site, options="", **env):
        self.site = site
        self.process = site.start([sys.executable, "-c", PROGRAM, *options.split()], PYTHONPATH=ROOT, **env)
        self.pid, self._id = self.process.pid, None

    @property
    def id(self):
        self._id = self._id or self._read()
        return self._id

    def submit(self, code):
        """Runs code whose outcome is what it leaves in `result`."""
        assert self.id
        print(repr(textwrap.dedent(code)), file=self.process.stdin, flush=True)
        return self

    def has_finished(self, seconds=0):
        return bool(select.select([self.process.stdout], [], [], seconds)[0])

    def result(self):
        return self._read()

    def run(self, code):
        return self.submit(code).result()

    def evaluate(self, expression):
        return self.run(f"result = {expression}")

    def hold(self, size):
        """Gives it `data` of so many MiB."""
        assert self.run(f"data = Data({size})") is None
        return self

    def is_intact(self):
        return self.evaluate("data.is_intact()") is True

    def act(self, action, **options):
        return call(find_broker(self.site.runtime), Act(self.id, action, **options), Done, 60).outcome

    def row(self):
        return self.site.row(self)

    def parked(self):
        return self.row()["memory_parked"] // MIB

    def await_reason(self, text):
        def reason():
            queue = (self.site.status() or {}).get("queue", [])
            return next((e["reason"] for e in queue if e["kernel"] == self.id and text in e["reason"]), None)

        return eventually(reason)

    def _read(self):
        assert self.has_finished(60), "the process does not answer"
        line = self.process.stdout.readline()
        assert line, f"the process ended with status {self.process.wait()}"
        return ast.literal_eval(line)


def workers(site, *options):
    """One for each line of options, with its context made."""
    started = [Worker(site, line) for line in options]
    for worker in started:
        assert worker.run("gpu.context") is None
    return started


def parked_all_but(parked, left):
    return (
        f"Parked {parked} MiB. {left} MiB cannot be moved, and stays on the GPU with what CUDA itself needs."
    )


def card(room, contexts):
    """The size of a card with so many MiB beside so many contexts."""
    return (room + contexts * CONTEXT) * MIB
