"""Whom the broker takes for the Hub. tests/hub asks a real one."""

import os
import socket

import pytest

from jupyter_gpushare.broker.access.hub_auth import Hub, HubUnreachable, listeners

PERSON = 54321


@pytest.mark.parametrize("bound", ["127.0.0.1", "127.0.0.2"])
def test_a_listener_is_found_by_address_and_port(bound):
    with socket.create_server((bound, 0)) as server:
        found = listeners("127.0.0.1", server.getsockname()[1])
    assert found == ({os.geteuid()} if bound == "127.0.0.1" else set())


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to listen as someone else")
@pytest.mark.parametrize("administrators", [[], [str(PERSON)]])
def test_a_token_goes_only_to_a_listener_that_is_trusted(monkeypatch, administrators):
    monkeypatch.setattr("jupyter_gpushare.broker.access.hub_auth.HUB_SECONDS", 0.1)
    os.seteuid(PERSON)
    try:
        server = socket.create_server(("127.0.0.1", 0))
    finally:
        os.seteuid(0)
    with server:
        hub = Hub(f"http://127.0.0.1:{server.getsockname()[1]}/hub/api", administrators)
        with pytest.raises(HubUnreachable, match="timed out" if administrators else f"held by {PERSON}"):
            hub.owner_of("secret")
        with server.accept()[0] as connection:
            assert (b"secret" in connection.recv(4096)) == bool(administrators)
