"""What watching costs, and how soon a change is on the screen. The GPU is simulated; all else is real.

It needs the test extra, Chromium and `make frontend`.
"""

import argparse
import contextlib
import importlib
import random
import statistics
import threading
import time
from typing import Any

import psutil

from jupyter_gpushare.model.protocol.messages import Watch, encode
from jupyter_gpushare.model.status.views import table

KERNELS, BUSY_KERNELS, VIEWERS = 100, 4, 10
CHANGES = 40
CPU_SECONDS = 15
# The tests' rigs, which have no types.
sites, browsing = map(importlib.import_module, ("tests.site", "tests.lab.browsing"))

TRAIN = "while True: gpu.spin(0.002)"
BURSTS = "import time\nwhile True: time.sleep(0.7); gpu.spin(0.1); gpu.synchronize()"
# The page notes the time of the frame after each change of the kernel's state.
OBSERVE = """row => {
  window.shown = [];
  const state = row.querySelector('.gpushare-State');
  const note = () => requestAnimationFrame(() => shown.push([state.dataset.state, Date.now() / 1000]));
  new MutationObserver(note).observe(state, { attributes: true });
}"""


def cpu_percent(pid: int) -> str:
    return f"{psutil.Process(pid).cpu_percent(CPU_SECONDS):.1f}% of a core"


def add_viewers(site: Any) -> None:
    def read() -> None:
        connection = site.connect()
        with connection, contextlib.suppress(OSError):
            connection.sendall(encode(Watch()))
            while connection.recv(1 << 20):
                pass

    for _ in range(VIEWERS):
        threading.Thread(target=read, daemon=True).start()


def latency(lab: Any, kernel: Any) -> str:
    """From sending a cell to the kernel until the panel shows it as running."""
    lab.row("timed.ipynb").evaluate(OBSERVE)
    delays = []
    for _ in range(CHANGES):
        time.sleep(random.uniform(0, 0.2))
        lab.page.evaluate("shown.length = 0")
        sent, cell = time.time(), kernel.submit("import time; time.sleep(60)")
        seen = lab.page.wait_for_function("shown.find(([state]) => state === 'running')").json_value()
        delays.append(1000 * (seen[1] - sent))
        kernel.interrupt()
        kernel.wait(cell)
        lab.page.wait_for_function("shown.at(-1)[0] === 'idle'")
    return f"median {statistics.median(delays):.0f} ms, worst {max(delays):.0f} ms"


def page_time(lab: Any) -> str:
    session = lab.page.context.new_cdp_session(lab.page)
    session.send("Performance.enable")

    def spent() -> float:
        metrics = session.send("Performance.getMetrics")["metrics"]
        return float(next(each["value"] for each in metrics if each["name"] == "ThreadTime"))

    before = spent()
    lab.page.wait_for_timeout(1000 * CPU_SECONDS)
    return f"{100 * (spent() - before) / CPU_SECONDS:.1f}% of a core"


def main() -> None:
    argparse.ArgumentParser("python -m benchmarks.viewers", description=__doc__).parse_args()
    rows = []
    with contextlib.closing(sites.Site(gpus=4)) as site, browsing.chromium() as browser:
        server = browsing.lab_server(site)
        lab = browsing.Lab(browser, server)
        lab.command("gpushare:show-panel")
        kernel = server.kernel("timed.ipynb").attach()
        rows.append(("Change to screen, 1 kernel", latency(lab, kernel)))

        lab.command("application:toggle-right-area")
        for count in range(2, KERNELS - BUSY_KERNELS + 1):
            site.script("input()", "--gpu", str(count % 4))
            sites.eventually(lambda: len(site.status()["kernels"]) >= count - 2)  # noqa: B023
        for number in range(BUSY_KERNELS):
            site.script(BURSTS if number % 2 else TRAIN, "--gpu", str(number // 2))
        sites.eventually(lambda: sum(bool(row["memory_used"]) for row in site.status()["kernels"]) == KERNELS)
        broker = site.status()["broker"]["pid"]
        rows.append((f"Broker, {KERNELS} kernels, no viewer", cpu_percent(broker)))
        rows.append(("Page, panel hidden", page_time(lab)))
        add_viewers(site)
        rows.append((f"Broker, {KERNELS} kernels, {VIEWERS} viewers", cpu_percent(broker)))
        lab.command("gpushare:show-panel")
        rows.append((f"Change to screen, {KERNELS} kernels", latency(lab, kernel)))
        rows.append(("Page, panel shown", page_time(lab)))
        rows.append(("Jupyter server, panel shown", cpu_percent(server.process.pid)))
        kernel.close()
        server.ask("DELETE", f"api/sessions/{kernel.session}")
    print(table(("On the simulator", "Measured"), rows))


if __name__ == "__main__":
    main()
