"""`%gpushare watch`: the live widget where a front end can show one, and plain text elsewhere."""

import time

from IPython.core.getipython import get_ipython

from jupyter_gpushare.binding.process import this_process
from jupyter_gpushare.binding.status import read_status
from jupyter_gpushare.model.host import frontend


def watch() -> None:
    """Show the GPUs, the kernels and the queue, live."""
    # Importing rich and ipywidgets would slow every attach.
    from jupyter_gpushare.model.status.views import status_text

    shell, status = get_ipython(), read_status()
    own_kernel = this_process.session.info.id if this_process.session else None
    snapshot = f"The GPUs at {time.strftime('%Y-%m-%d %H:%M:%S %Z')}\n\n{status_text(status, own_kernel)}"
    # A program that only runs notebooks, as nbclient does, offers no input.
    request = getattr(shell, "parent_header", {})
    if shell is None or not request.get("content", {}).get("allow_stdin"):
        print(snapshot)
    elif not frontend.is_built():
        print(f"{snapshot}\n\nThis is not live. {frontend.NOT_BUILT}")
    else:
        from jupyter_gpushare.widgets.monitor import show

        show(shell, status, snapshot)
