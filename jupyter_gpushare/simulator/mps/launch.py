"""Starts a daemon: its files, and its process."""

import contextlib
import fcntl
import os
import socket
import traceback
from pathlib import Path

from jupyter_gpushare.simulator.mps import paths, wire
from jupyter_gpushare.simulator.mps.daemon import Daemon
from jupyter_gpushare.simulator.mps.log import Log
from jupyter_gpushare.simulator.mps.process_title import set_process_title
from jupyter_gpushare.simulator.state_file import MACHINE_VARIABLE, StateFile

_FOR_EVERYONE = 0o666


def launch_daemon(detached: bool) -> int:
    if not detached:
        return _run_daemon(None)
    listening, announcement = os.pipe()
    if os.fork() == 0:
        os.close(listening)
        os.setsid()
        os._exit(_run_daemon(announcement))
    os.close(announcement)
    return 0 if os.read(listening, 1) else 1


def _run_daemon(announcement: int | None) -> int:
    """A detached daemon writes to `announcement` once it listens."""
    set_process_title(paths.CONTROL_PROGRAM, "-f" if announcement is None else "-d")
    pipe, log = paths.pipe_folder(), Log(paths.log_folder())
    try:
        listeners = _occupy(pipe)
        _register()
        daemon = Daemon(StateFile(Path(os.environ[MACHINE_VARIABLE])), listeners, log)
    except BlockingIOError:
        print("An instance of this daemon is already running", flush=True)
        return 1
    except OSError as error:
        # The real program, too, fails without a word.
        log.write(f"Cannot start in {pipe}: {error}")
        return 1
    if announcement is not None:
        _let_go_of_the_terminal()
        os.write(announcement, b"!")
        os.close(announcement)
    try:
        daemon.run()
    except Exception:
        log.write(traceback.format_exc())
        return 1
    with contextlib.suppress(OSError):
        (pipe / paths.PID_FILE).unlink()
        (pipe / "log").unlink()
    return 0


def _lock_for_life(path: Path) -> None:
    fcntl.flock(os.open(path, os.O_RDWR | os.O_CREAT, _FOR_EVERYONE), fcntl.LOCK_EX | fcntl.LOCK_NB)


def _occupy(pipe: Path) -> list[socket.socket]:
    pipe.mkdir(parents=True, exist_ok=True)
    _lock_for_life(pipe / "control_lock")
    (pipe / "log").unlink(missing_ok=True)
    os.mkfifo(pipe / "log")
    # The longer name first, so that a path that is too long leaves no socket.
    listeners = [_listen(pipe / "control_privileged", 0o755), _listen(pipe / "control", _FOR_EVERYONE)]
    pid_file = pipe / paths.PID_FILE
    pid_file.write_text(f"{os.getpid()}\n")
    pid_file.chmod(_FOR_EVERYONE)
    return listeners


def _listen(path: Path, mode: int) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = wire.new_socket()
    listener.bind(str(path))
    path.chmod(mode)
    listener.listen()
    return listener


def _register() -> None:
    folder = paths.register_folder(paths.machine_folder())
    folder.mkdir(exist_ok=True)
    _lock_for_life(folder / str(os.getpid()))


def _let_go_of_the_terminal() -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    os.close(nowhere)
