"""A framework's free cache is dropped before a park, and not copied. These fill the card."""

import os

import pytest

from tests.gpu.lab import START_UP_SECONDS, attach, require

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        "PYTEST_XDIST_WORKER" in os.environ, reason="it needs the card to itself: run with -n 0"
    ),
]

GIB = 1 << 30


@pytest.mark.parametrize(
    ("module", "gibibyte"),
    [("torch", "torch.ones(1 << 28, device='cuda')"), ("cupy", "cupy.ones(1 << 28, 'float32')")],
    ids=["torch", "cupy"],
)
def test_a_kernel_that_is_parked_for_a_neighbour_leaves_its_free_cache_behind(lab, module, gibibyte):
    require(module)
    idle, neighbour = lab.kernel("idle"), lab.kernel("neighbour")
    neighbour.run(f"{attach('high')}from jupyter_gpushare.simulator.program import Gpu\ngpu = Gpu()")
    idle.run(f"{attach('normal')}import {module}\ndata, cache = {gibibyte}, {gibibyte}", START_UP_SECONDS)
    assert idle.evaluate("del cache\nfloat(data.sum())") == 1 << 28
    lab.wait_until(lambda: (lab.status_of("normal")["idle_seconds"] or 0) > 3, "it is idle")
    assert lab.status_of("normal")["memory_used"] > 2 * GIB
    # More than the cache would give, so that the data has to go too.
    size = lab.status()["gpus"][0]["memory_free"] + 3 * GIB // 2
    neighbour.run(f"block = gpu.allocate({size})", START_UP_SECONDS)
    assert GIB <= lab.status_of("normal")["memory_parked"] < 1.2 * GIB
    neighbour.run("gpu.free(block)")
    assert idle.evaluate("float(data.sum())") == 1 << 28
