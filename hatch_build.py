"""Makes the package's own build compile its C and its TypeScript."""

import os
import runpy
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FRONTEND_VARIABLE = "JUPYTER_GPUSHARE_FRONTEND"
WITHOUT_FRONTEND = (
    "jupyter-gpushare is built without its JupyterLab extension and its Hub page, and `%gpushare watch` will "
    "be plain text: {} The rest works. For those three, mend that and install again."
)


class BuildHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        frontend = runpy.run_path(str(Path(self.root, "build_frontend.py")))
        has_frontend = self._build_frontend(frontend)
        if has_frontend:
            build_data["artifacts"] += [f"/{script.parent}/" for script in frontend["SCRIPTS"]]
        if self.target_name == "sdist":
            build_data["artifacts"].append("/labextension/dist/")
            return
        if has_frontend:
            build_data["shared_data"]["labextension/dist"] = frontend["INSTALLED_EXTENSION"]
        if version != "editable":
            build_data["force_include"]["notebooks/tour.ipynb"] = "jupyter_gpushare/cli/demo/tour.ipynb"

        runpy.run_path(str(Path(self.root, "build_native.py")))["build_all"]()
        # The libraries use no Python API, so one wheel serves every Python version.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["tag"] = f"py3-none-{platform}"
        build_data["pure_python"] = False

    def _build_frontend(self, frontend: dict[str, Any]) -> bool:
        # An sdist is for machines that may have no Node.js, so it never goes without.
        mode = "require" if self.target_name == "sdist" else os.environ.get(FRONTEND_VARIABLE) or "auto"
        if mode not in ("auto", "require", "skip"):
            raise SystemExit(f"{FRONTEND_VARIABLE} is {mode!r}. Use auto, require or skip.")
        if frontend["is_fresh"]():
            return True
        if mode == "skip":
            return False
        try:
            frontend["build"]()
        except frontend["NotBuilt"] as error:
            if mode == "require":
                raise SystemExit(f"The JavaScript cannot be built: {error}") from None
            self.app.display_warning(WITHOUT_FRONTEND.format(error))
            return False
        return True
