"""`jupyter gpushare demo --lab`: JupyterLab on the tour, beside three notebooks that compete for the GPU."""

import importlib.util
import json
import os
import shutil
import sys
import tempfile
import threading
import time
import urllib.request
from pathlib import Path
from typing import Any

from ipykernel.kernelspec import write_kernel_spec
from jupyter_client.blocking.client import BlockingKernelClient

from jupyter_gpushare.cli.demo.neighbours import RIVALS, notebook_of
from jupyter_gpushare.cli.launch.programs import supervise
from jupyter_gpushare.model.errors import SetupError
from jupyter_gpushare.model.host import frontend
from jupyter_gpushare.rig.broker import PrivateBroker

SIMULATED_MEMORY = 4 << 30
START_SECONDS = 120
# A wheel has its own copy, and an editable install has the repository's.
_TOURS = (Path(__file__).with_name("tour.ipynb"), Path(__file__).parents[3] / "notebooks" / "tour.ipynb")


def demo_lab(real_gpus: list[str]) -> int:
    if importlib.util.find_spec("jupyterlab") is None:
        raise SetupError(f"JupyterLab is not installed. Run: {sys.executable} -m pip install jupyterlab")
    if not frontend.is_built():
        raise SetupError(frontend.NOT_BUILT)
    # It outlives the demo, with whatever the user wrote there.
    work = Path(tempfile.mkdtemp(prefix="gpushare-demo-"))
    shutil.copyfile(next(tour for tour in _TOURS if tour.exists()), work / "tour.ipynb")
    for name, source in RIVALS.items():
        (work / name).write_text(notebook_of(source))
    print(f"Using {'a real' if real_gpus else 'a simulated'} GPU. The notebooks are in {work}.", flush=True)

    with PrivateBroker() as broker:
        if real_gpus:
            # All on one card, or they would not compete.
            visible = broker.env.get("CUDA_VISIBLE_DEVICES", real_gpus[0])
            broker.env["CUDA_VISIBLE_DEVICES"] = visible.split(",")[0]
        else:
            broker.simulate(memory=SIMULATED_MEMORY)
        folder, environment = broker.folder, broker.env
        runtime = folder / "jupyter"
        # Whatever else the user has called python3, the demo's kernels are this interpreter.
        write_kernel_spec(folder / "kernels" / "python3")
        environment["JUPYTER_PATH"] = os.pathsep.join(filter(None, [str(folder), os.getenv("JUPYTER_PATH")]))
        environment |= {
            "JUPYTER_RUNTIME_DIR": str(runtime),
            "JUPYTERLAB_WORKSPACES_DIR": str(folder / "layout"),
        }
        threading.Thread(target=_start_rivals, args=[runtime], daemon=True).start()
        return supervise(_lab_command(work), environment)


def _lab_command(work: Path) -> list[str]:
    return [
        *(sys.executable, "-m", "jupyterlab", "--allow-root", "--ip=127.0.0.1", f"--notebook-dir={work}"),
        "--LabApp.default_url=/lab/tree/tour.ipynb",
        "--ServerApp.tornado_settings={'page_config_data': {'gpushareDemo': 'true'}}",
        # The file lies in a folder that a sandboxed browser cannot read.
        "--ServerApp.use_redirect_file=False",
    ]


def _start_rivals(runtime: Path) -> None:
    """As sessions of the server, so that the panel can open them and act on them."""
    try:
        server = _await_server(runtime)
        sessions = {
            name: _request(server, "api/sessions", {"path": name, "name": name, "type": "notebook"})
            for name in RIVALS
        }
        for name, session in sessions.items():
            client = BlockingKernelClient()
            client.load_connection_file(str(runtime / f"kernel-{session['kernel']['id']}.json"))
            client.start_channels(hb=False, stdin=False, control=False)
            client.wait_for_ready(timeout=START_SECONDS)
            client.execute(RIVALS[name], allow_stdin=False)
            while client.get_iopub_msg(timeout=START_SECONDS)["msg_type"] != "execute_input":
                pass
            client.stop_channels()
    except Exception as error:
        print(
            f"gpushare: The competing notebooks did not start ({error!r}). Run them yourself.",
            file=sys.stderr,
        )


def _await_server(runtime: Path) -> Any:
    deadline = time.monotonic() + START_SECONDS
    while True:
        try:
            [file] = runtime.glob("jpserver-*.json")
            _request(server := json.loads(file.read_text()), "api/status")
            return server
        except (OSError, ValueError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def _request(server: Any, path: str, body: object = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(
        server["url"] + path, data, {"Authorization": f"token {server['token']}"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        request, timeout=START_SECONDS
    ) as reply:
        return json.load(reply)
