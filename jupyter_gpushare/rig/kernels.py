"""Real kernels round a private broker."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from jupyter_gpushare.model.config.settings import FILE_STEM
from jupyter_gpushare.rig.broker import PrivateBroker
from jupyter_gpushare.rig.notebook import Notebook

# They would load the gate, or choose an MPS daemon, before a kernel's own cells do.
NOT_INHERITED = ("PYTHONSTARTUP", "CUDA_MPS_")

Kernel = TypeVar("Kernel", bound=Notebook)


class Rig(PrivateBroker):
    """Closing ends its kernels first, or they would start the broker again."""

    def __init__(self, not_inherited: tuple[str, ...] = (), *, users_settings: bool = False) -> None:
        super().__init__((*NOT_INHERITED, *not_inherited))
        self.config = self.folder / "config"
        self.config.mkdir(mode=0o700)
        if not users_settings:
            self.env["JUPYTER_CONFIG_DIR"] = str(self.config)
        self._kernels: list[Notebook] = []
        self.callback(self.end_kernels, self._kernels)

    def configure(self, settings: Mapping[str, object]) -> None:
        """The broker reads them when it starts."""
        (self.config / f"{FILE_STEM}.json").write_text(json.dumps({"GpuShare": settings}))

    def kernel_env(self, **env: str) -> dict[str, str]:
        """With a profile of its own: no user's start-up files, and no waiting on a shared history."""
        if "IPYTHONDIR" not in env:
            env["IPYTHONDIR"] = str(self.new_folder("ipython"))
        return self.env | env

    def kernel(self, cwd: Path | None = None, /, **env: str) -> Notebook:
        """One that has run nothing. It starts in the background."""
        return self.own(Notebook(self.kernel_env(**env), cwd))

    def own(self, kernel: Kernel) -> Kernel:
        """It ends with the rig, at the latest."""
        self._kernels.append(kernel)
        return kernel

    def end_kernels(self, kernels: Iterable[Notebook]) -> None:
        """All are killed before any is waited for, because each takes a while to give its memory back."""
        with contextlib.ExitStack() as waits:
            for kernel in list(kernels):
                self._kernels.remove(kernel)
                waits.callback(kernel.close)
                kernel.kill()
