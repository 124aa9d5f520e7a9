"""`jupyter gpushare simulate`"""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from jupyter_gpushare.binding.environment import SOCKET, START, TERMINATE, TICKET
from jupyter_gpushare.cli.launch.programs import supervise
from jupyter_gpushare.client.discovery import stop_broker
from jupyter_gpushare.model.errors import UsageError
from jupyter_gpushare.model.host.paths import private_variables
from jupyter_gpushare.model.values.sizes import parse_size
from jupyter_gpushare.simulator.machine import SimulatedMachine


def simulate(command: list[str], gpus: int, memory: str) -> int:
    size = parse_size(memory)
    if size.is_percent:
        raise UsageError(f"A simulated GPU cannot have {memory} of memory. Give a size such as 16G.")
    with private_broker() as (folder, environment):
        return supervise(command, SimulatedMachine(folder, gpus, int(size.amount)).environment(environment))


@contextlib.contextmanager
def private_broker() -> Iterator[tuple[Path, dict[str, str]]]:
    """A scratch folder, and an environment whose broker lives in it. Both end with the block."""
    # Not in TMPDIR, whose path may be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="gpushare-", dir="/tmp", ignore_cleanup_errors=True) as name:
        environment = {
            key: value for key, value in os.environ.items() if key not in (SOCKET, TICKET, START, TERMINATE)
        }
        runtime = Path(name, "run")
        try:
            yield Path(name), environment | private_variables(runtime)
        finally:
            stop_broker(runtime)
