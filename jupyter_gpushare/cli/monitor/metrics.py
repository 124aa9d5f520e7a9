"""`jupyter gpushare metrics`: a node's metrics, where no Jupyter server is always there to give them."""

import re
import signal
import socket
import sys
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from prometheus_client import CONTENT_TYPE_LATEST

from jupyter_gpushare.binding.status import read_status
from jupyter_gpushare.model.config.parser import Parser
from jupyter_gpushare.model.errors import GpushareError, SetupError, UsageError
from jupyter_gpushare.model.status.snapshot import Status

_ADDRESS = re.compile(r"(?:(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:]+)):)?(?P<port>[0-9]{1,5})")
LAST_PORT = 65535


def add_options(parser: Parser) -> None:
    parser.add_argument(
        "--listen",
        metavar="[HOST:]PORT",
        help="serve them at /metrics, with no login (default host: 127.0.0.1)",
    )


def metrics(listen: str | None) -> None:
    if listen is None:
        sys.stdout.write(_exposition()(read_status()).decode())
        return
    # As a container's first process it would otherwise ignore the signal.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with _server(listen) as server:
        _exposition()
        print(f"Serving /metrics on port {server.server_address[1]}", flush=True)
        server.serve_forever()


def _exposition() -> Callable[[Status], bytes]:
    try:
        from jupyter_gpushare.server.metrics import exposition
    except ModuleNotFoundError as error:
        raise SetupError(f"This needs {error.name}. Install the package's `server` extra.") from None
    return exposition


def _server(address: str) -> ThreadingTCPServer:
    match = _ADDRESS.fullmatch(address.strip())
    if not match or int(match["port"]) > LAST_PORT:
        raise UsageError(f"{address!r} is not an address. Write it like 9478, 0.0.0.0:9478 or [::]:9478.")

    family = socket.AF_INET6 if match["v6"] else socket.AF_INET

    # Not HTTPServer, which first asks DNS for its own name.
    class Server(ThreadingTCPServer):
        address_family, allow_reuse_address, daemon_threads = family, True, True

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            code, body = HTTPStatus.NOT_FOUND, b"The metrics are at /metrics.\n"
            if self.path.partition("?")[0] == "/metrics":
                try:
                    code, body = HTTPStatus.OK, _exposition()(read_status())
                except GpushareError as error:
                    code, body = HTTPStatus.SERVICE_UNAVAILABLE, f"{error}\n".encode()
            self.send_response(code)
            self.send_header("Content-Type", CONTENT_TYPE_LATEST)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    try:
        return Server((match["v6"] or match["host"] or "127.0.0.1", int(match["port"])), Handler)
    except OSError as error:
        raise SetupError(f"Cannot listen on {address}: {error.strerror}. Give another address.") from None
