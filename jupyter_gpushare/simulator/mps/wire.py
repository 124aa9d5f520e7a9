"""What travels over the `control` socket. It is the simulator's own protocol, not NVIDIA's.

A request is one packet: a kind, a space and a text. `command` and `stage` are answered with one packet.
`client` is answered with a socket of the client's own, and on that with a page: see csrc/cuda/mps/client.c.
"""

import socket
from pathlib import Path
from typing import Literal

Stage = Literal["healthy", "fault", "hang", "protocol3", "no-server"]
"""fault: the server refuses clients until its present ones have left. hang: requests are dropped, for good.
protocol3: every command is rejected, in invented words, and clients work. no-server: new clients get 805."""

LARGEST_PACKET = 1 << 16
# An empty packet could not be told from the end of the connection.
REPLY_MARK = b">"


def new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def connect(pipe: Path) -> socket.socket:
    connection = new_socket()
    try:
        connection.connect(str(pipe / "control"))
    except OSError:
        connection.close()
        raise
    return connection


def ask(connection: socket.socket, kind: Literal["command", "stage"], text: str) -> str:
    connection.send(f"{kind} {text}".encode(errors="replace")[:LARGEST_PACKET])
    reply = connection.recv(LARGEST_PACKET)
    if not reply:
        raise ConnectionResetError("The daemon has left.")
    return reply.removeprefix(REPLY_MARK).decode(errors="replace")
