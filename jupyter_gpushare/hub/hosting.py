"""The system broker as a service of the Hub, for a host where nothing else runs one.

The Hub looks at its services only every 30 s, and cannot make a folder for another user. So this stands
between the two.
"""

import os
import pwd
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from jupyter_gpushare.client.addresses import Address
from jupyter_gpushare.client.discovery import connect
from jupyter_gpushare.model.errors import SetupError
from jupyter_gpushare.model.host.paths import RUNTIME_VARIABLE, STATE_VARIABLE, SYSTEM_VARIABLE, system_folder
from jupyter_gpushare.model.host.programs import python_command
from jupyter_gpushare.model.values.text import user_name

# The systemd unit's too, so a site can move from one to the other and keep its usage.
ROOTS_STATE_FOLDER = "/var/lib/jupyter-gpushare"
SHORTEST_PAUSE, LONGEST_PAUSE = 0.25, 30.0
LOOK_SECONDS = 0.1
_API_VARIABLE = "JUPYTERHUB_API_URL"


def why_not_host(user: str | None) -> str | None:
    """None if the Hub should run the broker. Raises if it should and cannot."""
    folder, account = _folder(), _account(user)
    if connection := connect(Address("system", folder)):
        connection.close()
        return f"one is running in {folder}"
    if (owner := _owner(folder)) not in (None, account.pw_uid, os.geteuid()):
        # systemd keeps the folder while its broker is stopped or restarts.
        return f"{folder} belongs to {user_name(owner)}, whose broker is expected there"
    if not os.access(folder if folder.exists() else folder.parent, os.W_OK):
        raise SetupError(
            f"The Hub, as {user_name(os.geteuid())}, cannot keep the broker's socket in {folder}. Make that "
            "folder this user's, or install gpushare's systemd unit and pass broker=False."
        )
    for each in (folder, _state_folder()) if os.geteuid() == 0 else ():
        if _owner(each) not in (None, account.pw_uid):
            name = account.pw_name
            raise SetupError(f"The broker runs as {name}, and needs {each}. Run: chown -R {name} {each}")
    return None


def main() -> None:
    command = python_command("jupyter_gpushare.cli.main", "broker", "--system")
    options = _prepare(_account(sys.argv[1] if sys.argv[1:] else None))
    stops: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: stops.append(number))
    pause = SHORTEST_PAUSE
    while not stops:
        began = time.monotonic()
        with subprocess.Popen(command, cwd="/", **options) as broker:
            while not stops and broker.poll() is None:
                time.sleep(LOOK_SECONDS)
            broker.terminate()
        ended = time.monotonic()
        pause = SHORTEST_PAUSE if ended - began > LONGEST_PAUSE else min(2 * pause, LONGEST_PAUSE)
        if not stops:
            text = f"gpushare: the broker ended with status {broker.returncode}, and restarts in {pause:g} s"
            print(text, file=sys.stderr, flush=True)
        while not stops and time.monotonic() < ended + pause:
            time.sleep(LOOK_SECONDS)


def _prepare(account: pwd.struct_passwd) -> dict[str, Any]:
    """Makes the folders that only root can. Gives Popen's options."""
    environment = {**os.environ, "HOME": account.pw_dir}
    # The broker can reach neither a Hub that asks for a client's certificate, nor one on a Unix socket.
    if "JUPYTERHUB_SSL_CERTFILE" in environment or "+unix:" in environment.get(_API_VARIABLE, ""):
        environment.pop(_API_VARIABLE, None)
    if os.geteuid() != 0:
        return {"env": environment}
    if account.pw_uid != 0:
        environment.pop(RUNTIME_VARIABLE, None)  # That folder is root's alone.
    environment[STATE_VARIABLE] = str(_state_folder())
    for folder, mode in ((_folder(), 0o755), (_state_folder(), 0o700)):
        if not folder.exists():
            folder.mkdir(parents=True)
            folder.chmod(mode)
            os.chown(folder, account.pw_uid, account.pw_gid)
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    return {"env": environment, "user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}


def _folder() -> Path:
    if folder := system_folder():
        return folder
    raise SetupError(f"{SYSTEM_VARIABLE} is empty, which rules out a system broker. Unset it for the Hub.")


def _account(user: str | None) -> pwd.struct_passwd:
    try:
        account = pwd.getpwnam(user) if user else pwd.getpwuid(os.geteuid())
    except KeyError:
        raise SetupError(
            f"There is no Unix user {user or os.geteuid()!r} for the broker. Make one: useradd --system"
        ) from None
    if os.geteuid() not in (0, account.pw_uid):
        raise SetupError(f"Only a Hub that runs as root can run the broker as {user}. Leave out broker_user.")
    return account


def _state_folder() -> Path:
    return Path(os.environ.get(STATE_VARIABLE) or ROOTS_STATE_FOLDER).absolute()


def _owner(folder: Path) -> int | None:
    return folder.stat().st_uid if folder.exists() else None
