"""The choices sent for kernels' next starts: a file for each, which `kernel/preset.py` reads."""

import atexit
import os
import shutil
from pathlib import Path

import msgspec
from jupyter_server.serverapp import ServerApp

from jupyter_gpushare.model.config.choice import Choice
from jupyter_gpushare.model.errors import SetupError


class Choices:
    def __init__(self, server: ServerApp) -> None:
        self._server = server
        self.folder = Path(server.runtime_dir, f"gpushare-choices-{os.urandom(8).hex()}")
        atexit.register(shutil.rmtree, self.folder, ignore_errors=True)

    def keep(self, kernel: str, choice: Choice | None) -> None:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for file in self.folder.iterdir():
                if file.stem not in self._server.kernel_manager:
                    file.unlink()
            partial = self.folder / f"{kernel}.partial"
            partial.write_bytes(msgspec.json.encode(choice))
            partial.replace(partial.with_suffix(".json"))
        except OSError as error:
            raise SetupError(f"The choice cannot be kept in {self.folder}: {error.strerror}.") from None
