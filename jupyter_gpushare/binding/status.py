"""The status document, whether or not a broker is running. Looking never starts one."""

import contextlib

from jupyter_gpushare.binding.gpus.cards import read_cards
from jupyter_gpushare.client.calls import BrokerLeft, call
from jupyter_gpushare.client.discovery import find_broker
from jupyter_gpushare.model.host.paths import runtime_folder
from jupyter_gpushare.model.protocol.messages import GetStatus, StatusReply
from jupyter_gpushare.model.status.snapshot import Status


def read_status() -> Status:
    if connection := find_broker(runtime_folder()):
        with contextlib.suppress(BrokerLeft):
            return call(connection, GetStatus(), StatusReply).status
    reading = read_cards()
    return Status(gpus=reading.gpus, problems=reading.problems)
