"""Whatever a client sends costs at most its own connection."""

import json
import os
import socket

import psutil
import pytest

from jupyter_gpushare.client.discovery import find_broker
from jupyter_gpushare.model.protocol.messages import MAX_REQUEST_BYTES
from tests.site import TRAIN, eventually

KERNEL = {"id": "sender", "gpus": [], "priority": "normal", "gated": False}


def line(kind, **fields):
    return json.dumps({"type": kind, **fields}).encode() + b"\n"


def exchange(site, message):
    with find_broker(site.runtime) as connection, connection.makefile("rb") as replies:
        connection.settimeout(30)
        connection.sendall(message)
        return json.loads(replies.readline())


def test_bad_messages_are_refused_and_bystanders_notice_nothing(site):
    trainer = site.script(TRAIN)
    victim = eventually(lambda: site.row(trainer).get("launches") and site.row(trainer))
    broker = site.status()["broker"]
    negative = {"serial": 1, "memory": {"amount": -1e300}}
    for message, complaint in [
        (b"hello\n", "cannot read"),
        (b"\xff\xfe\n", "cannot read"),
        (b"\n", "cannot read"),
        (b'{"type": "GetStatus", "x": ' + b"[" * 30_000 + b"\n", "cannot read"),
        (b"x" * (MAX_REQUEST_BYTES + 1), "at most"),
        (line("Shutdown"), "cannot read"),
        (line("Attach", kernel=KERNEL | {"priority": "top"}), "priority"),
        (line("Declare", kernel=KERNEL, executing=True, cell=negative), "amount"),
        (line("GetStatus", protocol=99), "another protocol"),
        (line("Attach", kernel=KERNEL | {"id": victim["id"]}), "belongs to"),
        (line("Detach", kernel=victim["id"]), "belongs to"),
    ]:
        reply = exchange(site, message)
        assert (reply["type"], complaint in reply["reason"]) == ("Refusal", True), (message[:60], reply)
    assert site.status()["broker"] == broker
    assert [row["id"] for row in site.status()["kernels"]] == [victim["id"]]
    eventually(lambda: site.row(trainer)["launches"] > victim["launches"])


def test_a_report_page_full_of_rubbish_hurts_nobody(site):
    trainer = site.script(TRAIN)
    site.await_state(trainer, "running")
    with find_broker(site.runtime) as connection:
        connection.sendall(line("Join", kernel=KERNEL))
        _, (orders, report), _, _ = socket.recv_fds(connection, 1, 2)
        for rubbish in (b"\xff" * 4096, os.urandom(4096)):
            os.pwrite(report, rubbish, 0)
            connection.sendall(b"\n")
            assert len(site.status()["kernels"]) == 2
        for file in (orders, report):
            os.close(file)
    eventually(lambda: len(site.status()["kernels"]) == 1)
    site.await_state(trainer, "running")


def test_a_client_that_never_reads_is_dropped(site):
    site.command("broker", "--detach")
    memory = psutil.Process(site.status()["broker"]["pid"]).memory_info
    before = memory().rss
    with find_broker(site.runtime) as connection:
        connection.settimeout(60)
        with pytest.raises((BrokenPipeError, ConnectionResetError)):
            connection.sendall(line("GetStatus") * 500_000)
    assert memory().rss - before < 50 << 20
