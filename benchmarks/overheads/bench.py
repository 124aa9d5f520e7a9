"""A private broker, and kernels that are proved to have the gate or to lack it."""

from __future__ import annotations

import json
from contextlib import ExitStack
from pathlib import Path

from benchmarks.interference.rig import HAS_GATE
from jupyter_gpushare.cli.launch.simulate import private_broker
from jupyter_gpushare.cli.notebook import Notebook
from jupyter_gpushare.client.discovery import stop_broker
from jupyter_gpushare.model.config.settings import FILE_STEM
from jupyter_gpushare.model.errors import SetupError
from jupyter_gpushare.model.host.paths import RUNTIME_VARIABLE, kernel_startup_file

DETACH = "%gpushare detach"
START_CUDA = "from jupyter_gpushare.simulator.program import Gpu\ngpu = Gpu()\ngpu.spin(0)\ngpu.synchronize()"
# IPython runs a profile's start-up files after PYTHONSTARTUP. On Linux this clock is one for all processes.
NOTE_START = "import time\nstarted_at = time.perf_counter()\n"
NOT_INHERITED = ("PYTHONSTARTUP", "CUDA_MPS_")


class Bench(ExitStack):
    def __init__(self, gpu_uuid: str) -> None:
        super().__init__()
        self._folder, inherited = self.enter_context(private_broker())
        self._runtime = Path(inherited[RUNTIME_VARIABLE])
        self._settings: dict[str, float] = {}
        self._env = {
            **{name: value for name, value in inherited.items() if not name.startswith(NOT_INHERITED)},
            "CUDA_VISIBLE_DEVICES": gpu_uuid,
            "JUPYTER_CONFIG_DIR": str(self._folder),
            "JUPYTER_CONFIG_PATH": str(self._folder),
            # A library that asks torch about the GPU while it is imported must not start CUDA.
            "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        }
        self.attach = f"%gpushare attach --gpu {gpu_uuid}"

    def kernel(self, profile: str, preloaded: bool) -> Notebook:
        """The caller closes it. With `preloaded` it starts as the server extension has kernels start."""
        home = self._folder / f"ipython-{profile}-{preloaded}"
        if not home.exists():
            (home / "profile_default/startup").mkdir(parents=True)
            (home / "profile_default/startup/note.py").write_text(NOTE_START)
        preload = {"PYTHONSTARTUP": str(kernel_startup_file())} if preloaded else {}
        return Notebook({**self._env, **preload, "IPYTHONDIR": str(home)})

    def stop_broker(self) -> None:
        stop_broker(self._runtime)

    def configure(self, settings: dict[str, float]) -> None:
        """No kernel may be attached: the next to attach starts a broker that reads them."""
        if settings != self._settings:
            self._settings = settings
            (self._folder / f"{FILE_STEM}.json").write_text(json.dumps({"GpuShare": settings}))
            self.stop_broker()


def check_gate(kernel: Notebook, is_wanted: bool) -> None:
    if kernel.evaluate(HAS_GATE) != is_wanted:
        raise SetupError(
            "A kernel started without the gate. Run `jupyter gpushare doctor`."
            if is_wanted
            else "The gate is loaded in every kernel. Run `jupyter gpushare disable` first."
        )


def seconds_of(kernel: Notebook, code: str) -> float:
    """From the request to the reply."""
    seconds = kernel.run(code).seconds
    assert seconds is not None
    return seconds
