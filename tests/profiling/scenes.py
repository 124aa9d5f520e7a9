"""Profiling in a real kernel."""

import json

import psutil

from tests.site import START_CUDA, eventually

WORK = "gpu.spin(0.01)"


def profile(kernel, against, body=WORK):
    """The JSON document of the magic's result."""
    kernel.run(f"%%gpushare profile --each 0.1s --against {against}\n{body}")
    return json.loads(kernel.evaluate("Out[max(Out)].as_json()"))


def register(kernel, name, step=WORK):
    kernel.run(f"%%gpushare profile --register {name}\n{START_CUDA}\n{step}")


def blocks(document, neighbour):
    return [block for block in document["series"]["blocks"] if block["neighbour"] == neighbour]


def workers(kernel):
    children = psutil.Process(kernel.pid).children()
    return [
        child
        for child in children
        if is_alive(child) and "profiling.measure.worker" in " ".join(child.cmdline())
    ]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def stall_beside(site, kernel, neighbour):
    """Starts a profile whose cell stops, with no GPU work of its own, once the neighbour is under way."""
    stalled = site.work / "stalled"
    stalled.unlink(missing_ok=True)
    cell = kernel.submit(
        f"%%gpushare profile --each 0.1s --against {neighbour}\n"
        "import time, jupyter_gpushare\n"
        "def launches(): return jupyter_gpushare.status().kernels[0].launches\n"
        "time.sleep(0.01); before = launches(); time.sleep(0.03)\n"
        "if launches() > before + 5:\n"
        f"    open({str(stalled)!r}, 'w').close(); time.sleep(600)\n"
        f"{WORK}"
    )
    eventually(lambda: stalled.exists() or kernel.poll(cell, 0.01))
    assert cell.status is None, cell.traceback
    return cell
