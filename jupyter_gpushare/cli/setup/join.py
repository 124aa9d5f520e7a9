"""`jupyter gpushare join`"""

import json
import pwd

from jupyter_gpushare.client.addresses import JOINED_VERSION, Address, joined_path
from jupyter_gpushare.client.discovery import connect
from jupyter_gpushare.model.errors import SetupError, UsageError
from jupyter_gpushare.model.host.paths import shared_folder


def join(user: str | None, leave: bool) -> None:
    if leave == (user is not None):
        raise UsageError("Name the user who hosts the broker, or say --leave.")
    try:
        if user is None:
            joined_path().unlink(missing_ok=True)
            print("Kernels that attach from now on use a broker of your own.")
            return
        _check_hosts(user)
        joined_path().parent.mkdir(parents=True, exist_ok=True)
        joined_path().write_text(json.dumps({"version": JOINED_VERSION, "user": user}) + "\n")
    except OSError as error:
        raise SetupError(f"Cannot change {joined_path()}: {error.strerror}.") from None
    print(f"Kernels that attach from now on use the broker of {user}.")
    print(f"{user} can see their notebooks' names, and can re-rank, park and cancel them. Undo with --leave.")


def _check_hosts(user: str) -> None:
    try:
        uid = pwd.getpwnam(user).pw_uid
    except (KeyError, ValueError):
        raise UsageError(f"{user!r} is not a user of this machine.") from None
    connection = connect(Address("shared", shared_folder(uid), uid))
    if connection is None:
        raise UsageError(
            f"{user} hosts no broker. They can start one: jupyter gpushare broker --shared --detach"
        )
    connection.close()
