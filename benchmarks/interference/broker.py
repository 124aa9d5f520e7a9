"""A private gpushare broker."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from jupyter_gpushare.client.calls import call
from jupyter_gpushare.client.discovery import find_broker, stop_broker
from jupyter_gpushare.model.errors import BrokerError
from jupyter_gpushare.model.host.paths import private_variables
from jupyter_gpushare.model.protocol.messages import GetStatus, StatusReply
from jupyter_gpushare.model.status.snapshot import KernelStatus


class PrivateBroker:
    """It starts when the first kernel with `env` attaches."""

    def __init__(self, folder: Path, env: Mapping[str, str]) -> None:
        folder.mkdir(mode=0o700)
        self._folder = folder
        self.env = {**env, **private_variables(folder)}

    def kernels(self) -> dict[int, KernelStatus]:
        """The status of each attached kernel, by its process ID."""
        if (connection := find_broker(self._folder)) is None:
            raise BrokerError("The broker is not running.")
        return {row.pid: row for row in call(connection, GetStatus(), StatusReply).status.kernels}

    def stop(self) -> None:
        if any(self._folder.iterdir()):
            stop_broker(self._folder)
