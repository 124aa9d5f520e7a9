"""`jupyter gpushare broker`"""

from jupyter_gpushare.broker.daemon import run_broker


def broker(detach: bool, system: bool, shared: bool) -> None:
    run_broker("system" if system else "shared" if shared else "personal", detach)
