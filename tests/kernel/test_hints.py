"""A parked kernel wakes for the requests that any front end makes while someone types."""

from concurrent.futures import ThreadPoolExecutor

from jupyter_gpushare.client.discovery import find_broker, stop_broker
from jupyter_gpushare.model.protocol.messages import Hint, encode
from tests.kernel.crowding import CARD, FILL, await_wake, crowd_out, parked_bytes
from tests.kernel.frontend import shell_reply
from tests.site import PATIENCE_SECONDS


def test_completion_and_inspection_wake_a_parked_kernel(make_site):
    site = make_site(memory=CARD)
    [kernel] = site.kernels("")
    kernel.run(FILL)
    crowd_out(site)
    assert "data" in shell_reply(kernel, "complete", "dat")["matches"]
    await_wake(site)
    crowd_out(site)
    assert shell_reply(kernel, "inspect", "data")["found"]
    await_wake(site)
    assert kernel.evaluate("gpu.read(data, 4)") == b"kept"

    stop_broker(site.runtime)
    assert "data" in shell_reply(kernel, "complete", "dat")["matches"]
    kernel.run("%gpushare detach")
    assert "data" in shell_reply(kernel, "complete", "dat")["matches"]


def test_a_flood_of_hints_loses_nothing_and_leaves_the_broker_answering(make_site):
    site = make_site(memory=CARD)
    [kernel] = site.kernels("")
    kernel.run(FILL)
    broker, targets = site.status()["broker"], ["unknown"]

    def flood():
        with find_broker(site.runtime) as connection:
            connection.settimeout(PATIENCE_SECONDS)
            while target := targets[-1]:
                connection.sendall(encode(Hint(target)) * 100)

    with ThreadPoolExecutor() as threads:
        floods = [threads.submit(flood) for _ in range(2)]
        try:
            crowd_out(site)
            assert parked_bytes(site) > 0
            targets.append(kernel.id)
            await_wake(site)
            assert kernel.evaluate("%%gpushare\ngpu.read(data, 4)") == b"kept"
        finally:
            targets.append(None)
    assert [each.exception() for each in floods] == [None, None]
    assert site.status()["broker"] == broker
