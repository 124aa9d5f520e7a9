"""`jupyter gpushare demo`: a short cell alone, beside training, and beside training with scheduling."""

import importlib.util
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass

from jupyter_gpushare.cli.demo.lab import demo_lab
from jupyter_gpushare.model.status.views import table
from jupyter_gpushare.nvidia.nvml import read_once
from jupyter_gpushare.rig.kernels import Rig
from jupyter_gpushare.rig.notebook import Notebook

REPEATS = 7
SETTLE_SECONDS = 0.5
PAUSE_SECONDS = 0.15
SETUP_SECONDS = 300


@dataclass(frozen=True)
class Workload:
    description: str
    setup: str
    short_cell: str
    training_step: str
    finish: str


PYTORCH = Workload(
    "One notebook multiplies 8192² matrices without pause. Another reads back 200 sums.",
    setup="import torch\nx = torch.randn(8192, 8192, device='cuda', dtype=torch.half)",
    short_cell="for _ in range(200): x[:128].sum().item()",
    training_step="x @ x",
    finish="torch.cuda.synchronize()",
)
SIMULATED = Workload(
    "One notebook makes 1.6 ms launches without pause. Another waits for 200 launches of 0.1 ms.",
    setup="from jupyter_gpushare.simulator.program import Gpu\ngpu = Gpu()",
    short_cell="for _ in range(200): gpu.spin(0.0001); gpu.synchronize()",
    training_step="gpu.spin(0.0016)",
    finish="gpu.synchronize()",
)


def demo(lab: bool) -> int:
    return demo_lab(_real_gpus()) if lab else _in_terminal()


def _in_terminal() -> int:
    obstacle = _obstacle_to_real_gpu()
    workload = SIMULATED if obstacle else PYTORCH
    print(f"Using the simulator, since {obstacle}." if obstacle else "Using a real GPU, with PyTorch.")
    print(workload.description, flush=True)
    with Rig(users_settings=True) as rig:
        if obstacle:
            rig.simulate()
        times = _compete(rig.kernel(), rig.kernel(), workload)

    alone = statistics.median(times["alone"])
    rows = [
        (
            situation,
            " ".join(f"{1000 * seconds:.0f}" for seconds in cells),
            f"{1000 * statistics.median(cells):.0f} ms",
            f"{statistics.median(cells) / alone:.2f}x",
        )
        for situation, cells in times.items()
    ]
    print("\n" + table(("The short cell", "Each run, in ms", "Median", "Slowdown"), rows))
    if obstacle:
        print("\nThese figures are simulated.")
    return 0


def _compete(trainer: Notebook, explorer: Notebook, workload: Workload) -> dict[str, list[float]]:
    for notebook in (trainer, explorer):
        notebook.run("%load_ext jupyter_gpushare")
    gpu = trainer.evaluate("import jupyter_gpushare\njupyter_gpushare.attach().gpus[0].index", SETUP_SECONDS)
    print(explorer.run(f"%gpushare attach --gpu {gpu}").stream.splitlines()[1], flush=True)
    # Both keep the GPU, and are not scheduled until they attach again.
    setup = "\n".join([workload.setup, workload.short_cell, workload.training_step, workload.finish])
    for notebook, cell in [(each, each.submit(f"{setup}\n%gpushare detach")) for each in (trainer, explorer)]:
        notebook.succeeded(cell, SETUP_SECONDS)

    times = {"alone": _time_short_cell(explorer, workload)}
    times["beside training, without gpushare"] = _time_beside_training(trainer, explorer, workload)
    trainer.run(f"%gpushare attach --gpu {gpu} --priority low")
    explorer.run(f"%gpushare attach --gpu {gpu} --priority high")
    times["beside training, with gpushare"] = _time_beside_training(trainer, explorer, workload)
    return times


def _time_beside_training(trainer: Notebook, explorer: Notebook, workload: Workload) -> list[float]:
    training = trainer.submit(f"while True: {workload.training_step}")
    if trainer.poll(training, SETTLE_SECONDS):
        trainer.succeeded(training)
    times = _time_short_cell(explorer, workload)
    trainer.interrupt()
    trainer.wait(training, SETUP_SECONDS)
    trainer.run(workload.finish, SETUP_SECONDS)
    return times


def _time_short_cell(explorer: Notebook, workload: Workload) -> list[float]:
    times = []
    for _ in range(REPEATS):
        time.sleep(PAUSE_SECONDS)
        times.append(explorer.run(workload.short_cell, SETUP_SECONDS).duration)
    return times


def _real_gpus() -> list[str]:
    return [gpu.uuid for gpu in read_once(details=False).gpus if not gpu.name.startswith("Simulated")]


def _obstacle_to_real_gpu() -> str | None:
    if not _real_gpus():
        return "no NVIDIA GPU was found"
    if importlib.util.find_spec("torch") is None:
        return f"PyTorch is not installed (to use your GPU: {sys.executable} -m pip install torch)"
    trial = [sys.executable, "-c", "import torch; torch.ones(1, device='cuda').sum().item()"]
    return "PyTorch cannot use the GPU" if subprocess.run(trial, capture_output=True).returncode else None
