"""Servers as on Kubernetes: one UID, a PID namespace each, and one card in sight. Needs root."""

import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from jupyter_gpushare.simulator.machine import BEYOND_EVERY_PID
from jupyter_gpushare.simulator.state_file import MACHINE_VARIABLE, StateFile
from tests.cli.commands import failure
from tests.hub.running_hub import GUESTS, User, using_the_gpu
from tests.site import eventually

# With `--dist loadgroup`, one worker starts the one Hub.
pytestmark = pytest.mark.xdist_group("hub")

MIB = 1 << 20


@pytest.fixture
def guests(hub):
    trial = ["unshare", "--pid", "--fork", "--mount-proc", "setpriv", "true"]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("needs unshare, setpriv and leave to make PID namespaces")
    guests = [User(hub, name) for name in GUESTS]
    hub.start_servers(guests)
    # Real NVML gives the host's PIDs. The simulator's are the containers' own, and match other processes.
    machine = StateFile(Path(hub.host.env[MACHINE_VARIABLE]))
    machine.shift_pids(BEYOND_EVERY_PID)
    yield guests
    machine.shift_pids(0)
    for guest in guests:
        guest.end_kernels()


def test_kernels_with_one_uid_in_separate_pid_namespaces_are_told_apart(hub, guests):
    kernels = light, heavy = using_the_gpu(*(guest.kernel(f"{guest.name}.ipynb") for guest in guests))
    inside = [
        each.evaluate("import os\nos.getuid(), os.getpid(), os.readlink('/proc/self/ns/pid')")
        for each in kernels
    ]
    (first_uid, _, first_namespace), (second_uid, _, second_namespace) = inside
    assert first_uid == second_uid
    assert first_namespace != second_namespace

    light.run("gpu.allocate(32 << 20)")
    heavy.run("gpu.allocate(256 << 20)\nfor _ in range(50): gpu.spin(0.01)\ngpu.synchronize()")
    for kernel, (_, own_pid, _) in zip(kernels, inside, strict=True):
        row = kernel.row
        assert (row["user"], row["gpus"]) == (kernel.user.name, [1])
        assert row["pid"] != own_pid
        assert kernel.jupyter_id in " ".join(psutil.Process(row["pid"]).cmdline())
    eventually(lambda: [kernel.row["memory_used"] for kernel in kernels] == [32 * MIB, 256 * MIB])
    eventually(lambda: hub.gpu_seconds(heavy.user) > 0.4)
    assert hub.gpu_seconds(light.user) < hub.gpu_seconds(heavy.user) / 2

    # Sharing a UID gives neither a say over the other, nor a sight of the other's notebook.
    act = f"from jupyter_gpushare.client.actions import act\nact({heavy.row['id']!r}, 'park')"
    assert "is not yours" in light.refusal(act)
    assert "guest2.ipynb" not in light.user.ask("GET", "gpushare/api/status").text
    assert "has not authenticated you" in failure(hub.host.command(hub.guest_account, "run", "--", "true"))

    # The Hub's group `visitors` may have one kernel on the GPUs. One that leaves them alone does not count.
    second = heavy.user.kernel("second.ipynb")
    assert second.evaluate("1 + 1") == 2
    assert "(policy: kernels)" in second.refusal("%gpushare attach")
    light.user.kernel("second.ipynb").run("%gpushare attach")
