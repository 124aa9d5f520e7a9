"""Keeps the GPU busy through plain driver calls, which start much faster than a framework."""

import itertools
from pathlib import Path

from jupyter_gpushare.simulator.program import Gpu

QUEUED = 4

gpu = Gpu()


def spin():
    gpu.spin(0.02)
    gpu.synchronize()


def queue_spin(event):
    gpu.spin(0.02)
    gpu.call("cuEventRecord", event, None)


def occupy(folder):
    with Path(folder, "steps").open("a", buffering=1) as log:
        # Several launches are always queued, or a busy host would leave gaps for others.
        events = [gpu.handle("cuEventCreate", 0) for _ in range(QUEUED)]
        for event in events:
            queue_spin(event)
        for event in itertools.cycle(events):
            if not Path(folder, "keep-going").exists():
                break
            gpu.call("cuEventSynchronize", event)
            queue_spin(event)
            log.write("spun\n")
    gpu.synchronize()
