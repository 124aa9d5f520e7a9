"""How the broker bears many clients and a long history. The GPUs are simulated.

The broker is real, and so is each client's traffic: a session, and a gate's pages. This one process plays all
the clients, and gives the GPUs no work. "Stolen" is the CPU time that a virtual machine's host kept from it.
"""

import argparse
import contextlib
import os
import random
import resource
import secrets
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from benchmarks.common.figures import percentile
from jupyter_gpushare.broker.storage import tables
from jupyter_gpushare.client.calls import call
from jupyter_gpushare.model.protocol import messages as wire
from jupyter_gpushare.model.status.records import CellRecord
from jupyter_gpushare.model.status.views import table
from jupyter_gpushare.rig.broker import PrivateBroker

GPUS = 8
# Clients, and cells in the store.
LOADS = ((50, 2000), (500, 2000), (50, 20_000), (500, 20_000))
SECONDS = 15
SECONDS_BETWEEN_A_CLIENTS_CELLS = 5
SHARE_IN_A_CELL = 0.03


def connect(private: PrivateBroker) -> socket.socket:
    connection = private.connect()
    connection.settimeout(30)
    return connection


class Client:
    def __init__(self, private: PrivateBroker, gpu: str) -> None:
        self._info = wire.KernelInfo(secrets.token_hex(6), (gpu,), "normal", gated=True, parks=True)
        self._session, self._gate = connect(private), connect(private)
        self._replies = self._session.makefile("rb")
        self._serial = 0
        self._declare(False)
        self._gate.sendall(wire.encode(wire.Join(self._info)))
        for file in socket.recv_fds(self._gate, 1, 2)[1]:
            os.close(file)

    def begin_ordinary_cell(self) -> None:
        self._declare(True)

    def run_queued_cell(self) -> float:
        """The moment of its admission."""
        self._serial += 1
        self._declare(True)
        self._declare(True, wire.CellRequest(self._serial))
        news = wire.reply_decoder.decode(self._replies.readline())
        admitted = time.perf_counter()
        assert news == wire.CellNews(self._serial, "admitted"), news
        self._declare(True, wire.CellRequest(self._serial, admitted=True))
        self._declare(True)
        self._declare(False)
        return admitted

    def close(self) -> None:
        for part in (self._replies, self._session, self._gate):
            part.close()

    def _declare(self, executing: bool, cell: wire.CellRequest | None = None) -> None:
        code = f"{self._info.id}{self._serial % 5}" if executing else None
        self._session.sendall(wire.encode(wire.Declare(self._info, executing, cell, code)))


def fill_store(runtime: Path, cells: int) -> None:
    records = [
        (
            f"user{number // 1000}",
            CellRecord(number, "kernel", "a.ipynb", f"{number:016x}", 0, 1, 1, 0, 0, 9, 9, 9, 9, 9, (), 0),
        )
        for number in range(cells)
    ]
    with contextlib.closing(sqlite3.connect(runtime / "personal.sqlite")) as database, database:
        tables.prepare(database)
        tables.add(database, records, {}, cells, 1)


def time_admissions(clients: Sequence[Client], per_second: float, seconds: float) -> list[float]:
    """Milliseconds from when each request was due, so that a stall counts for all that it delays."""
    delays, due = [], time.perf_counter()
    end = due + seconds
    while (due := due + random.expovariate(per_second)) < end:
        time.sleep(max(due - time.perf_counter(), 0))
        delays.append(1000 * (random.choice(clients).run_queued_cell() - due))
    return delays


def measure(count: int, cells: int) -> list[object]:
    with PrivateBroker() as private:
        private.simulate(GPUS)
        fill_store(private.runtime, cells)
        start = [sys.executable, "-m", "jupyter_gpushare", "broker", "--detach"]
        subprocess.run(start, env=private.env, check=True)
        status = private.snapshot()
        assert status.broker is not None
        broker = psutil.Process(status.broker.pid)
        clients = [Client(private, status.gpus[number % GPUS].uuid) for number in range(count)]
        for client in clients:
            private.callback(client.close)
        for _ in range(round(count * SHARE_IN_A_CELL)):
            clients.pop().begin_ordinary_cell()
        # A viewer that never reads.
        private.enter_context(connect(private)).sendall(wire.encode(wire.Watch()))
        time.sleep(1)

        broker.cpu_percent()
        psutil.cpu_times_percent()
        delays = time_admissions(clients, count / SECONDS_BETWEEN_A_CLIENTS_CELLS, SECONDS)
        load, stolen, asked = broker.cpu_percent(), psutil.cpu_times_percent().steal, time.perf_counter()
        call(connect(private), wire.GetHistory(20), wire.HistoryReply)
        history_ms = 1000 * (time.perf_counter() - asked)
        times = [f"{ms:.1f}" for ms in (percentile(delays, 50), percentile(delays, 99), history_ms)]
        memory = f"{broker.memory_info().rss / 1e6:.0f} MB"
        return [count, cells, len(delays), *times, f"{load:.1f}%", memory, f"{stolen:.1f}%"]


def main() -> None:
    argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__).parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    headings = ("Clients", "Stored cells", "Admissions", "Median ms", "p99 ms", "History ms", "CPU", "Memory")
    print(table((*headings, "Stolen"), [measure(*load) for load in LOADS]))
    print("\nThe GPUs are simulated.")


if __name__ == "__main__":
    main()
