"""The daemon's loop: it takes requests from its sockets until it is told to quit or its machine is gone."""

import contextlib
import math
import os
import select
import socket
import time

from jupyter_gpushare.simulator.mps import wire
from jupyter_gpushare.simulator.mps.client import Client, ClientStatus
from jupyter_gpushare.simulator.mps.commands import Commands
from jupyter_gpushare.simulator.mps.log import Log
from jupyter_gpushare.simulator.mps.service import Service
from jupyter_gpushare.simulator.state_file import StateFile

_MACHINE_CHECK_SECONDS = 0.2


class Daemon:
    def __init__(self, state: StateFile, listeners: list[socket.socket], log: Log) -> None:
        machine = state.read()
        if machine is None:
            raise FileNotFoundError(f"{state.path} is not a simulated machine")
        self._state, self._machine, self._listeners, self._log = state, machine, listeners, log
        self._connections: list[socket.socket] = []
        self._service = Service(log)
        self._commands = Commands(self._service, machine)
        self._stage = "healthy"
        self._quitters: list[socket.socket] = []
        self._quit_by = math.inf

    def run(self) -> None:
        self._log.write("Start")
        while self._state.read() == self._machine and not self._may_quit():
            self._handle_what_is_ready()
        self._service.stop_server()
        self._log.write("Exit")
        for listener in self._listeners:
            listener.close()
        for connection in self._quitters:
            _reply(connection, "")

    def _may_quit(self) -> bool:
        return bool(self._quitters) and (not self._service.clients or time.monotonic() > self._quit_by)

    def _handle_what_is_ready(self) -> None:
        server = self._service.server
        watched = [*self._listeners, *self._connections, *([server.lifeline] if server else [])]
        # In this order, a client's death is known before any question that was asked after it.
        for ready in select.select(watched, [], [], _MACHINE_CHECK_SECONDS)[0]:
            if ready in self._listeners:
                self._connections.append(ready.accept()[0])
            elif ready in self._connections:
                self._read(ready)
            elif self._service.server is server:
                self._service.replace_dead_server()

    def _read(self, connection: socket.socket) -> None:
        try:
            request = connection.recv(wire.LARGEST_PACKET).decode(errors="replace")
        except OSError:
            request = ""
        kind, _, text = request.partition(" ")
        if kind == "stage":
            self._enter_stage(text)
            _reply(connection, "")
        elif kind not in ("client", "command"):
            self._service.leave(connection)
            self._connections.remove(connection)
            connection.close()
        elif self._stage == "hang":
            return
        elif kind == "command":
            self._obey(connection, text)
        else:
            self._receive(Client(connection, text))

    def _receive(self, client: Client) -> None:
        self._connections.append(client.connection)
        if self._quitters:
            client.refuse(ClientStatus.CONNECTION_FAILED)
        else:
            self._service.arrive(client)

    def _enter_stage(self, stage: str) -> None:
        self._stage = stage
        self._service.heal()
        if stage == "fault":
            self._service.stage_fault(str(os.getuid()))
        elif stage == "no-server":
            self._service.stage_no_server()

    def _obey(self, connection: socket.socket, line: str) -> None:
        self._log.write("NEW UI")
        self._log.write(f"Cmd:{line}")
        match line.split():
            case _ if self._stage == "protocol3":
                _reply(connection, f"Error: unknown command '{line}'\nUsage: <object> <action> [options]\n")
            case ["quit"]:
                self._quitters.append(connection)
            case ["quit", "-t", seconds] if seconds.isdecimal():
                self._quitters.append(connection)
                self._quit_by = time.monotonic() + float(seconds)
            case words:
                _reply(connection, self._commands.answer(words))


def _reply(connection: socket.socket, text: str) -> None:
    # Whoever asked may have given up.
    with contextlib.suppress(OSError):
        connection.send(wire.REPLY_MARK + text.encode(errors="replace"), socket.MSG_DONTWAIT)
