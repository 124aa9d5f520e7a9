"""Whom a daemon serves.

There is at most one server, and it belongs to one user. Another user's clients wait until it has no
clients left, and then it is replaced. A client that leaves with work outstanding makes the others' calls
fail, and no client is let in until all of those have left.
"""

import socket

from jupyter_gpushare.simulator.mps.client import Client, ClientStatus
from jupyter_gpushare.simulator.mps.log import Log
from jupyter_gpushare.simulator.mps.server import Server


class Service:
    def __init__(self, log: Log) -> None:
        self.server: Server | None = None
        self.clients: list[Client] = []
        self.can_start_servers = True
        self._waiting: list[Client] = []
        self._is_held_in_fault = False
        self._log = log

    @property
    def is_faulted(self) -> bool:
        return self._is_held_in_fault or any(one.status == ClientStatus.RPC_FAILURE for one in self.clients)

    def arrive(self, client: Client) -> None:
        self._log.write(f"NEW CLIENT {client.pid} from user {client.user}")
        self._waiting.append(client)
        self._serve_waiting()

    def leave(self, connection: socket.socket) -> None:
        leaver = next((one for one in self.clients if one.connection is connection), None)
        self._waiting = [one for one in self._waiting if one.connection is not connection]
        if leaver:
            self.clients.remove(leaver)
            if leaver.has_work_outstanding():
                self._log.write(f"Client {leaver.pid} left with work outstanding")
                self._fail_clients()
            self._serve_waiting()

    def stage_fault(self, user: str) -> None:
        """With no client whose leaving could end it, the fault lasts until `heal`."""
        self._fail_clients()
        self._is_held_in_fault = not self.is_faulted
        if not self.server:
            self.start_server(user)

    def stage_no_server(self) -> None:
        self.can_start_servers = False
        if not self.clients:
            self.stop_server()

    def heal(self) -> None:
        self.can_start_servers, self._is_held_in_fault = True, False

    def start_server(self, user: str) -> None:
        self.stop_server()
        self.server = Server(user)
        self._log.write(f"Starting new server {self.server.pid} for user {user}")
        if not self.server.gpus:
            self.stop_server()

    def stop_server(self) -> None:
        if self.server:
            self._fail_clients()
            self.server.stop()
            self._log.write(f"Server {self.server.pid} exited")
            self.server, self.clients = None, []

    def replace_dead_server(self) -> None:
        self.stop_server()
        self._serve_waiting()

    def _fail_clients(self) -> None:
        for client in self.clients:
            if client.status == ClientStatus.FINE:
                client.status = ClientStatus.RPC_FAILURE

    def _serve_waiting(self) -> None:
        self._waiting = [client for client in self._waiting if not self._answer(client)]

    def _answer(self, client: Client) -> bool:
        """False if the client has to wait."""
        is_own_server = self.server is not None and self.server.user == client.user
        if not self.can_start_servers:
            client.refuse(ClientStatus.CONNECTION_FAILED)
        elif self.clients and not is_own_server:
            return False
        elif self.is_faulted:
            client.refuse(ClientStatus.SERVER_NOT_READY)
        else:
            if not is_own_server:
                self.start_server(client.user)
            self._admit(client)
        return True

    def _admit(self, client: Client) -> None:
        if self.server:
            client.admit(self.server)
            self.clients.append(client)
        else:
            client.refuse(ClientStatus.CONNECTION_FAILED)
