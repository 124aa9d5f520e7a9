"""A job's training and a notebook's short cell, in PyTorch or in driver calls."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable

from benchmarks.common.sizes import GRANULE

CELL_SECONDS = 0.03
LAUNCH_SECONDS = 0.0005
STEP_LAUNCHES = 20
BLOCKS = 16
WIDTH, BATCH, LAYERS = 2048, 4096, 4
LEARNING_RATE = 1e-3
TIMED_LAUNCHES = 50


def short_cell(with_torch: bool) -> Callable[[], tuple[float, float | None]]:
    """It takes about CELL_SECONDS on any card, and gives its time in the kernel and its time on the GPU."""
    work = _multiplying() if with_torch else _spinning(round(CELL_SECONDS / LAUNCH_SECONDS))

    def cell() -> tuple[float, float | None]:
        began = time.perf_counter()
        on_gpu = work()
        return time.perf_counter() - began, on_gpu

    return cell


def _multiplying() -> Callable[[], float | None]:
    import torch

    matrix = torch.randn(WIDTH, WIDTH, device="cuda")
    first, last = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

    def multiply(count: int) -> float:
        """The time leaves out the first product, and with it the wait for the GPU."""
        torch.mm(matrix, matrix)
        first.record()
        for _ in range(count):
            torch.mm(matrix, matrix)
        last.record()
        torch.cuda.synchronize()
        return float(first.elapsed_time(last)) / 1000

    multiply(TIMED_LAUNCHES)
    count = max(round(CELL_SECONDS * TIMED_LAUNCHES / multiply(TIMED_LAUNCHES)), 1)
    return lambda: multiply(count)


def _spinning(launches: int, size: int = 0) -> Callable[[], float | None]:
    from jupyter_gpushare.simulator.program import Gpu

    gpu = Gpu()
    if size:
        gpu.allocate(size)

    def step() -> None:
        for _ in range(launches):
            gpu.spin(LAUNCH_SECONDS)
        gpu.synchronize()

    return step


def _training(size: int) -> Callable[[], float | None]:
    """With ballast, so that it holds `size` in all."""
    import torch
    from torch import nn

    layers = [each for _ in range(LAYERS) for each in (nn.Linear(WIDTH, WIDTH, device="cuda"), nn.GELU())]
    model, batch = nn.Sequential(*layers), torch.randn(BATCH, WIDTH, device="cuda")
    ballast: list[torch.Tensor] = []

    def step() -> None:
        model.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        # An optimizer would import the compiler, which takes seconds.
        with torch.no_grad():
            for weights in model.parameters():
                weights.sub_(weights.grad, alpha=LEARNING_RATE)
        assert loss.isfinite().item(), f"the loss is {loss}, beside {len(ballast)} blocks"

    step()
    block = max(size - torch.cuda.memory_reserved(), 0) // BLOCKS // GRANULE * GRANULE
    ballast.extend(torch.ones(block, dtype=torch.uint8, device="cuda") for _ in range(BLOCKS))
    torch.cuda.synchronize()
    return step


def main() -> None:
    """A job. It prints from when to when it trained, and how many steps."""
    with_torch, size, seconds = sys.argv[1] == "torch", int(sys.argv[2]), float(sys.argv[3])
    step = _training(size) if with_torch else _spinning(STEP_LAUNCHES, size)
    began, steps = time.time(), 0
    while time.time() - began < seconds:
        step()
        steps += 1
    print(json.dumps({"trained": [began, time.time()], "steps": steps}))


if __name__ == "__main__":
    main()
