"""Installs the control program on a machine, and starts, stages and stops its daemons."""

import contextlib
import fcntl
import shlex
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import get_args

import psutil

from jupyter_gpushare.model.errors import SetupError, UsageError
from jupyter_gpushare.simulator.mps import wire
from jupyter_gpushare.simulator.mps.paths import CONTROL_PROGRAM, PID_FILE, PIPE_VARIABLE, register_folder

_PATIENCE_SECONDS = 30
_POLL_SECONDS = 0.005


def install_control_program(path: Path) -> None:
    package_parent = Path(__file__).resolve().parents[3]
    code = (
        f"import sys; sys.path.append({str(package_parent)!r}); "
        "from jupyter_gpushare.simulator.mps.control import main; sys.exit(main(sys.argv[1:]))"
    )
    path.parent.mkdir(exist_ok=True)
    # It needs only the standard library, and starts faster without the site's packages.
    path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-I", "-S", "-c", code])} "$@"\n')
    path.chmod(0o755)


def start_daemon(pipe: Path, environment: Mapping[str, str]) -> int:
    started = subprocess.run(
        [CONTROL_PROGRAM, "-d"],
        env={**environment, PIPE_VARIABLE: str(pipe)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=_PATIENCE_SECONDS,
    )
    if started.returncode != 0:
        reason = (started.stdout + started.stderr).strip() or "Is the path too long, or not writable?"
        raise SetupError(f"No MPS daemon started on {pipe}. {reason}")
    return int((pipe / PID_FILE).read_text())


def stage_daemon(pipe: Path, stage: wire.Stage) -> None:
    if stage not in get_args(wire.Stage):
        raise UsageError(f"MPS cannot be staged as {stage!r}. Use one of {', '.join(get_args(wire.Stage))}.")
    try:
        with wire.connect(pipe) as connection:
            connection.settimeout(_PATIENCE_SECONDS)
            wire.ask(connection, "stage", stage)
    except OSError as error:
        raise SetupError(f"No simulated MPS daemon answers on {pipe}. Start one first.") from error


def stop_daemons(machine: Path) -> None:
    for entry in register_folder(machine).glob("*"):
        # Only the lock proves that the PID is still the daemon's.
        if _is_locked(entry):
            with contextlib.suppress(psutil.NoSuchProcess):
                daemon = psutil.Process(int(entry.name))
                for process in [daemon, *daemon.children()]:
                    _kill(process)
        entry.unlink(missing_ok=True)


def _is_locked(path: Path) -> bool:
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _kill(process: psutil.Process) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()
        # It is not our child, and whoever has adopted it may never reap it.
        while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
