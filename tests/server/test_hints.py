"""The route for hints, on a real server."""

from tests.kernel.crowding import CARD, FILL, await_wake, crowd_out
from tests.server.serving import Server
from tests.site import eventually


def test_a_hint_wakes_only_the_servers_own_kernel_and_is_not_activity(make_site):
    site = make_site(memory=CARD)
    server = Server(site)
    kernel = server.kernel("own.ipynb")

    def hint(name):
        return server.ask("POST", f"gpushare/api/hints/{name}").code

    def activity():
        """The server's own includes its kernels'."""
        return server.get("api/status")["last_activity"]

    try:
        assert (hint(kernel.jupyter_id), site.status()) == (204, None)
        kernel.attach().run(FILL)
        crowd_out(site)
        before = activity()
        # The broker's IDs are public, and this route takes none of them.
        assert hint(kernel.row["id"]) == 404
        assert kernel.row["memory_parked"] > 0
        assert hint(kernel.jupyter_id) == 204
        await_wake(site)
        assert activity() == before
        assert kernel.evaluate("gpu.read(data, 4)") == b"kept"
        eventually(lambda: activity() != before)
    finally:
        kernel.close()
