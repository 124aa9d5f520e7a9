"""`jupyter gpushare enable` and `disable`: one file in one of IPython's start-up folders."""

import sys
from pathlib import Path

from IPython.paths import get_ipython_dir

from jupyter_gpushare.model.errors import SetupError
from jupyter_gpushare.model.host.paths import kernel_startup_file

# IPython runs a folder's files in order of name, and the gate must come before any that imports a framework.
FILE_NAME = "00-00-jupyter-gpushare.py"


def enable(user: bool) -> None:
    target = _target(user)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # A copy and not a link, so that kernels still start cleanly after the package is removed.
        partial = target.with_suffix(".partial")
        partial.write_bytes(kernel_startup_file().read_bytes())
        partial.replace(target)
    except OSError as error:
        raise _unwritable(target, error, user) from None
    print(f"Wrote {target}. Kernels that start from now on have the gate and the magics.")


def disable(user: bool) -> None:
    target = _target(user)
    try:
        target.unlink()
    except FileNotFoundError:
        other = _target(not user)
        hint = f" To remove {other}, {'leave out' if user else 'add'} --user." if other.exists() else ""
        print(f"There is no {target}.{hint}")
    except OSError as error:
        raise _unwritable(target, error, user) from None
    else:
        print(f"Removed {target}. Running kernels stay as they are.")


def _target(user: bool) -> Path:
    base = Path(get_ipython_dir(), "profile_default") if user else Path(sys.prefix, "etc", "ipython")
    return base / "startup" / FILE_NAME


def _unwritable(target: Path, error: OSError, user: bool) -> SetupError:
    cure = "Check that folder." if user else "Run this as the environment's owner, or add --user."
    return SetupError(f"Cannot change {target}: {error.strerror}. {cure}")
