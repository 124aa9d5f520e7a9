"""Asks JupyterHub whose a token is. It blocks, so it is for other threads."""

import contextlib
import ipaddress
import os
import socket
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from jupyter_gpushare.model.values.text import user_name

HUB_SECONDS = 3
LONGEST_REPLY = 1 << 20
FIRST_PERSONS_UID = 1000
_LISTENING = "0A"


class HubUnreachable(Exception):
    pass


class Owner(msgspec.Struct):
    name: str
    kind: str = "user"
    groups: tuple[str, ...] = ()


@dataclass(frozen=True)
class Hub:
    url: str
    administrators: Collection[str]

    def owner_of(self, token: str) -> Owner | None:
        # Not urllib, which would follow a redirect or use a proxy, and take the token along.
        import http.client

        url = urlsplit(self.url)
        connect = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        try:
            with contextlib.closing(connect(url.netloc, timeout=HUB_SECONDS)) as hub:
                hub.connect()
                if url.scheme != "https":
                    self._check_listener(hub.sock)
                hub.request(
                    "GET", f"{url.path.rstrip('/')}/user", headers={"Authorization": f"token {token}"}
                )
                reply = hub.getresponse()
                if reply.status in (401, 403):
                    return None
                if reply.status != 200:
                    raise HubUnreachable(f"status {reply.status}")
                return msgspec.json.decode(reply.read(LONGEST_REPLY), type=Owner)
        except (OSError, http.client.HTTPException, ValueError, msgspec.DecodeError) as error:
            raise HubUnreachable(str(error) or type(error).__name__) from None

    def _check_listener(self, connection: socket.socket) -> None:
        """While the Hub is down, anyone on this machine could take its port, and pass for any user."""
        host, port, *_ = connection.getpeername()
        if host != connection.getsockname()[0] and not ipaddress.ip_address(host).is_loopback:
            return
        uids = listeners(host, port)
        strangers = [user_name(uid) for uid in uids if uid >= FIRST_PERSONS_UID and uid != os.geteuid()]
        if not uids or (strangers := [name for name in strangers if name not in self.administrators]):
            holder = strangers[0] if uids else "an unknown user"
            raise HubUnreachable(f"port {port} is held by {holder}, who is not in `administrators`")


def listeners(host: str, port: int) -> set[int]:
    """The users whose sockets could have accepted a connection to that address of this machine."""
    wanted, uids = ipaddress.ip_address(host), set()
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(FileNotFoundError):
            for line in Path("/proc/net", table).read_text().splitlines()[1:]:
                _, local, _, state, _, _, _, uid, *_ = line.split()
                if state == _LISTENING and int(local[-4:], 16) == port and _accepts(local[:-5], wanted):
                    uids.add(int(uid))
    return uids


def _accepts(words: str, wanted: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    # Each 32 bits are printed as a number of this machine's.
    raw = b"".join(int(words[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(words), 8))
    bound = ipaddress.ip_address(raw)
    return bound.is_unspecified or wanted in (bound, getattr(bound, "ipv4_mapped", None))
