"""The REST routes and the stream, on a real server under a base URL."""

import socket

import psutil
import pytest
import websocket
from prometheus_client.parser import text_string_to_metric_families

from jupyter_gpushare.client.discovery import stop_broker
from tests.kernel.frontend import OpenCell
from tests.server.serving import Server, next_message
from tests.site import eventually

ROUTES = [
    ("GET", "api/status", "read"),
    ("GET", "metrics", "read"),
    ("POST", "api/kernels/abc/park", "execute"),
    ("POST", "api/hints/abc", "execute"),
    ("PUT", "api/choices/abc", "write"),
]


def act(server, kernel, action, body=None):
    return server.ask("POST", f"gpushare/api/kernels/{kernel}/{action}", body)


def samples(server):
    reply = server.ask("GET", "gpushare/metrics")
    assert reply.headers["Content-Type"].startswith("text/plain")
    return [sample for family in text_string_to_metric_families(reply.text) for sample in family.samples]


def metric(found, name, /, **labels):
    return [each.value for each in found if each.name == name and labels.items() <= each.labels.items()]


def broker_sockets(server):
    """A server with no kernel has no other Unix sockets but a few of its own, whose number stays the same."""
    process = psutil.Process(server.process.pid)
    return len((getattr(process, "net_connections", None) or process.connections)("unix"))


@pytest.mark.parametrize(("method", "route", "action"), ROUTES)
def test_each_route_needs_a_login_and_leave(server, method, route, action):
    # With a token for XSRF, so that the login is all that is missing.
    anonymous = {"Cookie": "_xsrf=abcd", "X-XSRFToken": "abcd"}
    assert server.ask(method, f"gpushare/{route}", headers=anonymous).code == 403
    denied = server.ask(method, f"gpushare/{route}", headers=server.login | {"X-Deny": f"{action} gpushare"})
    assert denied.code == 403
    assert server.ask(method, f"gpushare/{route}").code in (200, 404)


def test_the_stream_needs_a_login_leave_and_the_right_origin(server):
    cookie = {"Cookie": server.ask("GET", "api/me").headers["Set-Cookie"].partition(";")[0]}
    with server.stream(headers=cookie) as stream:
        assert next_message(stream)["status"]["gpus"]
    for options in [
        {"headers": {}},
        {"headers": server.login | {"X-Deny": "read gpushare"}},
        {"headers": cookie, "origin": "http://elsewhere.invalid"},
    ]:
        with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
            server.stream(**options)


def test_looking_starts_no_broker_and_is_not_activity(server):
    stop_broker(server.site.runtime)
    before = server.get("api/status")["last_activity"]
    status = server.get("gpushare/api/status")
    assert ([gpu["index"] for gpu in status["gpus"]], status["kernels"]) == ([0, 1], [])
    assert metric(samples(server), "gpushare_broker_up") == [0]
    with server.stream("?brief=1") as brief:
        assert next_message(brief)["status"]["gpus"] == []
        with server.stream() as full:
            assert len(next_message(full)["status"]["gpus"]) == 2
    assert server.site.status() is None
    assert server.get("api/status")["last_activity"] == before


def test_viewers_share_one_connection_that_ends_with_them(site):
    server = Server(site)
    server.get("gpushare/api/status")
    unwatched = broker_sockets(server)
    site.script("input()")
    with server.stream() as one, server.stream() as other, server.stream("?brief=1") as brief:
        for stream in (one, other, brief):
            next_message(stream, lambda message: message["status"]["broker"])
        assert broker_sockets(server) == unwatched + 1
    eventually(lambda: broker_sockets(server) == unwatched)


def test_a_stream_follows_brokers_whatever_a_stalled_viewer_does(server):
    stop_broker(server.site.runtime)
    stalled = [(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)]
    with server.stream() as one, server.stream("?brief=1") as brief, server.stream(sockopt=stalled):
        assert next_message(one)["status"]["broker"] is None
        server.site.script("input()")
        kernel = server.kernel("own.ipynb").attach()
        message = next_message(one, lambda message: len(message["status"]["kernels"]) == 2)
        assert message["own"] == [kernel.row["id"]]

        times = [
            moment["time"]
            for _ in range(3)
            for moment in next_message(one, lambda m: m["moments"])["moments"]
        ]
        assert times == sorted(set(times))
        with server.stream() as late:
            assert set(times) <= {moment["time"] for moment in next_message(late)["moments"]}

        first = message["status"]["broker"]
        stop_broker(server.site.runtime)
        next_message(one, lambda message: message["status"]["broker"] not in (None, first) and message["own"])
        second = eventually(server.site.status)["broker"]
        short = next_message(brief, lambda message: message["status"]["broker"] == second and message["own"])
        assert ([row["notebook"] for row in short["status"]["kernels"]], short["moments"]) == (
            ["own.ipynb"],
            [],
        )


def test_actions_names_and_metrics_of_busy_kernels(server):
    site = server.site
    holder, waiter = server.kernel("holder.ipynb"), server.kernel("waiter.ipynb")
    held, waiting = (each.attach("--gpu 1").row["id"] for each in (holder, waiter))
    holding = OpenCell(site, holder, "%%gpushare --exclusive").running()
    queued = OpenCell(site, waiter, "%%gpushare --exclusive").waiting()

    name = '<img onerror="x">[red] 100%.ipynb'
    assert server.ask("PATCH", f"api/sessions/{holder.session}", {"path": name}).code == 200
    assert holder.row["notebook"] == name
    assert name in server.get("gpushare/api/status")["queue"][0]["reason"]

    assert act(server, held, "priority", {"priority": "low"}).code == 200
    assert holder.row["priority"] == "low"
    eventually(lambda: holder.row["memory_used"] and waiter.row["memory_used"])
    found, labels = samples(server), {"gpu": "1", "user": holder.row["user"]}
    assert metric(found, "gpushare_kernels", **labels, priority="low", state="running") == [1]
    assert metric(found, "gpushare_waiting_cells", **labels, priority="normal") == [1]
    assert metric(found, "gpushare_memory_used_bytes", **labels, priority="low") == [
        holder.row["memory_used"]
    ]
    assert metric(found, "gpushare_gpu_memory_total_bytes", name="Simulated GPU") == [16 << 30] * 2
    assert server.get("gpushare/api/status")["gpus"][0]["sm_activity"] is None
    assert metric(found, "gpushare_gpu_sm_activity_ratio") == []

    assert "cancelled" in act(server, waiting, "cancel").json["message"]
    assert waiter.wait(queued.cell).error_name == "CellCancelled"
    assert "began" not in queued.cell.stream
    holding.end()

    stranger = site.script("input()")
    strange = eventually(lambda: site.row(stranger))["id"]
    for reply, code, text in [
        (act(server, waiting, "cancel"), 409, "cancel"),
        (act(server, held, "priority", {"priority": "100%s"}), 400, "100%s"),
        (act(server, held, "priority"), 400, "priority"),
        (act(server, "gone", "park"), 404, "not attached"),
        (act(server, strange, "priority", {"priority": "low"}), 403, "not one of this server's"),
    ]:
        assert (reply.code, text in reply.json["message"]) == (code, True), reply
    assert site.row(stranger)["priority"] == "normal"
    stranger.kill()
