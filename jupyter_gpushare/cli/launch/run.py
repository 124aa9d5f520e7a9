"""`jupyter gpushare run`"""

import os
import sys

from jupyter_gpushare.binding.process import this_process
from jupyter_gpushare.binding.turn import Turn
from jupyter_gpushare.cli.launch.programs import become, check, supervise
from jupyter_gpushare.model.config.options import parse_gpus, parse_manner, parse_mps
from jupyter_gpushare.model.protocol.messages import CellRequest
from jupyter_gpushare.model.values.priority import parse_priority


def run(
    command: list[str],
    gpu: str,
    mps: str | bool | None,
    priority: str,
    memory: str | None,
    compute: str | None,
    queue_all: bool,
    no_park: bool,
    observe: bool,
    tolerance: str | None,
    standby: bool,
) -> int:
    if failure := check(command):
        return failure
    # Later words may be secrets, so the name stops at the script.
    name = " ".join(os.path.basename(word) for word in command[:2] if not word.startswith("-"))
    wishes = parse_gpus(gpu), parse_mps(mps, compute, memory), parse_priority(priority)
    print(
        this_process.attach(*wishes, name, parse_manner(memory, no_park, observe, tolerance, standby)),
        file=sys.stderr,
        flush=True,
    )
    if not queue_all:
        # The broker knows a kernel by its process, so the attachment passes to the program.
        this_process.hand_over()
        return become(command)

    from jupyter_gpushare.kernel.notices import WaitingLine  # It imports IPython, which is slow.

    # The whole program is one cell, whose slot lasts only as long as this process's session.
    assert this_process.session is not None
    line = WaitingLine()
    try:
        Turn(this_process.session, this_process.gate).wait(CellRequest(0), None, line)
    finally:
        line.clear()
    this_process.cell_began()
    return supervise(command, os.environ)
