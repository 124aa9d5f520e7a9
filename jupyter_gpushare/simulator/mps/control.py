"""The simulated `nvidia-cuda-mps-control`."""

import sys

from jupyter_gpushare.simulator.mps import wire
from jupyter_gpushare.simulator.mps.paths import CONTROL_PROGRAM, pipe_folder


def main(arguments: list[str]) -> int:
    if not arguments:
        return _relay_commands()
    if arguments in (["-d"], ["-f"]):
        # Imported late, so that a query starts quickly.
        from jupyter_gpushare.simulator.mps.launch import launch_daemon

        return launch_daemon(detached=arguments == ["-d"])
    print(f"Usage: {CONTROL_PROGRAM} [-d | -f]", file=sys.stderr)
    return 1


def _relay_commands() -> int:
    try:
        with wire.connect(pipe_folder()) as connection:
            for line in filter(None, map(str.strip, sys.stdin)):
                print(wire.ask(connection, "command", line), end="", flush=True)
                if line.split()[0] == "quit":
                    break
    except OSError:
        print("Cannot find MPS control daemon process", file=sys.stderr)
        return 1
    return 0
