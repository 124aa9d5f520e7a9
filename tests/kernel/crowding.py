"""Has a kernel parked by a neighbour's need, on a card of 2 GiB. Hints leave alone one parked on purpose."""

from tests.site import PATIENCE_SECONDS, eventually

CARD = 2 << 30
FILL = "data = gpu.allocate(256 << 20)\ngpu.write(data, b'kept')"


def parked_bytes(site):
    return sum(row["memory_parked"] for row in site.status()["kernels"])


def crowd_out(site):
    """The neighbour ends, so there is room to wake."""
    neighbour = site.script("gpu.allocate(1700 << 20)", "--gpu", "0")
    assert neighbour.wait(PATIENCE_SECONDS) == 0
    eventually(lambda: not site.row(neighbour))
    assert parked_bytes(site) > 0


def await_wake(site):
    eventually(lambda: parked_bytes(site) == 0)
