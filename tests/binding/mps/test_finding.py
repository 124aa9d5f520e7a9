"""Daemons that a site runs."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.binding.mps.scenes import WHAT_CUDA_GIVES, assert_is_client, daemon_for_each_gpu, own_daemons
from tests.cli.commands import failure
from tests.kernel.frontend import environment, loaded_kernel, refusal
from tests.site import GPUSHARE, START_CUDA, eventually


def test_exclusive_cards_with_a_daemon_each_and_a_variable_that_names_their_parent(make_site):
    site = make_site(gpus=4, exclusive=True)
    parent = daemon_for_each_gpu(site)
    stale = parent / "old"
    os.kill(site.machine.start_mps(stale, [0]), signal.SIGKILL)
    first, second = (loaded_kernel(site, CUDA_MPS_PIPE_DIRECTORY=str(parent)) for _ in range(2))

    for pipe, cause in [(parent, "no daemon's socket"), (stale, "left its sockets behind")]:
        text = refusal(first, f"%gpushare attach --mps {pipe}")
        assert cause in text
        assert all(f"{parent}/{gpu} (GPU {gpu}, --mps {gpu})" in text for gpu in range(4)), text

    assert f"MPS client of {parent}/1" in first.run("%gpushare attach --mps 1").stream
    assert environment(first)["CUDA_VISIBLE_DEVICES"] == "0"
    assert_is_client(site, first, 1)
    assert "exclusive mode" in second.run("%gpushare attach --gpu 1").stream
    assert_is_client(site, second, 1)
    assert not own_daemons(site)


def test_an_exclusive_card_that_is_taken_without_mps_is_explained_or_avoided(make_site):
    site = make_site(gpus=2, exclusive=True)
    [holder] = site.kernels("--gpu 0")
    kernel = loaded_kernel(site)
    for options in ("--gpu 0", "--mps 0"):
        assert f"exclusive mode, held by process {holder.pid}" in refusal(
            kernel, f"%gpushare attach {options}"
        )
    assert "GPU 1 " in kernel.run("%gpushare attach").stream


def test_a_daemons_own_numbering_is_used(make_site):
    site = make_site(gpus=3, cuda_order=[2, 1, 0])
    site.machine.start_mps(site.work / "a pipe with spaces", [2, 0])
    kernel = loaded_kernel(site)
    assert "does not serve GPU 1" in refusal(kernel, "%gpushare attach --gpu 1 --mps 'a pipe with spaces'")
    kernel.run("%gpushare attach --mps 0")
    assert environment(kernel)["CUDA_VISIBLE_DEVICES"] == "1"
    assert_is_client(site, kernel, 0)
    child = kernel.run(f"!{' '.join(GPUSHARE)} run -- true").stream
    assert f"GPU 0 (Simulated GPU, {site.machine.uuids[0]})" in child
    assert "a pipe with spaces" in child


def test_the_settings_number_the_pipes(make_site):
    site = make_site(gpus=2)
    site.machine.start_mps(pipe := site.work / "second", [1])
    (site.config / "jupyter_gpushare_config.json").write_text(
        json.dumps({"GpuShare": {"mps_pipes": [str(pipe)]}})
    )
    [kernel] = site.kernels("--mps 0", cuda=False)
    assert_is_client(site, kernel, 1)


def test_an_allocation_is_kept_to_even_where_the_daemon_serves_more(make_site):
    site = make_site(gpus=2)
    site.machine.start_mps(site.work / "both")
    kernel = loaded_kernel(site, CUDA_VISIBLE_DEVICES="1")
    assert "no GPU of this kernel's (1)" in refusal(kernel, "%gpushare attach --mps 0")
    kernel.run("%gpushare attach --mps both")
    assert_is_client(site, kernel, 1)


def test_a_stray_default_daemon_is_bypassed_openly(site):
    site.machine.start_mps(site.folder / "tmp" / "nvidia-mps")
    kernel, unattached = loaded_kernel(site), loaded_kernel(site)
    assert "is bypassed" in kernel.run("%gpushare attach").stream
    assert (kernel.evaluate(WHAT_CUDA_GIVES)["mps"], unattached.evaluate(WHAT_CUDA_GIVES)["mps"]) == (0, 1)


def test_a_daemon_that_ends_before_cuda_starts_is_reported(site):
    site.machine.start_mps(site.work / "pipe")
    [kernel] = site.kernels("--mps pipe", cuda=False)
    site.machine.stop_mps_daemons()
    (site.work / "child.py").write_text(START_CUDA)
    assert "found no daemon" in kernel.run(f"!{sys.executable} child.py").stream
    assert "started without MPS" in kernel.run(START_CUDA).stream
    eventually(lambda: site.row(kernel)["mps_pipe"] is None)


def test_a_server_that_another_user_holds_causes_no_hang(site):
    site.machine.start_mps(pipe := site.work / "shared")
    other = site.bare_kernel(CUDA_MPS_PIPE_DIRECTORY=str(pipe), JUPYTER_GPUSHARE_SIMULATED_USER="other")
    other.run(START_CUDA)
    kernel = loaded_kernel(site)
    assert "another user's clients" in refusal(kernel, "%gpushare attach --mps shared")
    assert "passed over" in kernel.run("%gpushare attach --mps").stream
    assert_is_client(site, kernel, 0)
    assert len(own_daemons(site)) == 1


def test_a_folder_that_cannot_be_entered_is_named(site):
    closed = site.work / "closed"
    site.machine.start_mps(closed / "deep" / "pipe")
    as_a_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    if as_a_user and not shutil.which("setpriv"):
        pytest.skip("root can enter any folder, and setpriv is not there to take that away")
    closed.chmod(0)
    try:
        command = [*as_a_user, *GPUSHARE, "run", "--mps", str(closed / "deep" / "pipe"), "--", "true"]
        result = subprocess.run(command, env=site.env, capture_output=True, text=True, timeout=60)
    finally:
        closed.chmod(0o700)
    assert f"you may not enter the folder {closed}." in failure(result)


@pytest.mark.parametrize(
    ("stage", "cause"),
    [
        ("fault", "fault state"),
        ("hang", "did not answer"),
        ("protocol3", "another protocol"),
        ("no-server", "could not start a server"),
    ],
)
def test_a_broken_daemon_is_named_and_left_alone(site, stage, cause):
    daemon = site.machine.start_mps(pipe := site.work / "pipe")
    if stage == "fault":
        site.bare_kernel(CUDA_MPS_PIPE_DIRECTORY=str(pipe)).run(START_CUDA)
    site.machine.stage_mps(pipe, stage)
    kernel = loaded_kernel(site)
    for options in ("--mps pipe", "--mps"):
        assert cause in refusal(kernel, f"%gpushare attach {options}")
    os.kill(daemon, 0)
    assert not site.row(kernel)
    assert not own_daemons(site)


def test_in_a_pod_with_an_old_driver_the_right_pipe_is_found_by_uuid(make_site):
    site = make_site(gpus=4, exclusive=True, driver="510.47")
    parent = daemon_for_each_gpu(site)
    site.env = site.machine.environment(site.env, pod_gpu=2, control_program=False)
    # The pod mounts the pipes under a root of its own, and so takes no daemon process for theirs.
    mounts = site.work / "pod"
    mounts.mkdir()
    (mounts / "mps").symlink_to(parent)
    kernel = loaded_kernel(site, JUPYTER_GPUSHARE_MPS_ROOT=str(mounts))
    for wrong in ("2", f"{mounts}/mps/1"):
        assert f"Live pipes: {mounts}/mps/2 (GPU 0, --mps 0)." in refusal(
            kernel, f"%gpushare attach --mps {wrong}"
        )
    said = kernel.run("%gpushare attach --mps --compute 50").stream
    assert f"MPS client of {mounts}/mps/2, with 32 of 64 SMs" in said
    assert "(CUDA 11.6) cannot end a client's long launch" in said
    assert kernel.evaluate(WHAT_CUDA_GIVES) == {"uuid": site.machine.uuids[2], "mps": None, "sms": 32}
    assert not own_daemons(site)


def test_bad_input_names_its_cause_and_changes_nothing(make_site):
    site = make_site(gpus=2)
    kernel = loaded_kernel(site)
    for options, cause in [
        ("--mps /no/such/pipe", "no such folder"),
        (f"--mps /tmp/{'x' * 110}", "too long"),
        ("--mps ''", "names no MPS pipe"),
        ("--mps 7", "--mps 7 names no pipe"),
        ("--mps 1 --gpu 0", "--gpu names another"),
        ("--mps --gpu none", "needs a GPU"),
        ("--compute 25", "Add --mps"),
        ("--mps --compute 0", "from 1 to 100"),
        ("--mps --compute half", "'half'"),
        ("--mps --memory 8", "ambiguous"),
        ("--mps --memory 1T", "the card's 16.0 GiB"),
        ("--mps --memory 1k", "too small"),
    ]:
        assert cause in refusal(kernel, f"%gpushare attach {options}"), options
    eventually(lambda: not own_daemons(site))
    site.env = site.machine.environment(site.env, control_program=False)
    if not shutil.which("nvidia-cuda-mps-control"):
        assert "not on the PATH" in failure(site.command("run", "--mps", "--", "true"))


def test_a_pipe_and_the_machines_number_for_its_gpu_are_understood(make_site):
    site = make_site(gpus=2)
    site.machine.start_mps(pipe := site.work / "pipe", [1])
    kernel = loaded_kernel(site, CUDA_MPS_PIPE_DIRECTORY=str(pipe), CUDA_VISIBLE_DEVICES="1")
    site.machine.stage_mps(pipe, "no-server")
    assert "could not start a server" in refusal(kernel, "%gpushare attach --mps 1")
    site.machine.stage_mps(pipe, "healthy")
    kernel.run("%gpushare attach --mps 1")
    assert_is_client(site, kernel, 1)


def test_a_colleagues_daemon_is_joined_only_when_named(site):
    site.machine.start_mps(pipe := site.folder / "tmp" / "mps-theirs")
    kernel = loaded_kernel(site)
    # Tests cannot count on a second Unix user, so the socket's answer is changed instead.
    kernel.run(f"""
from jupyter_gpushare.nvidia.mps import pipes
contact = pipes.contact
pipes.contact = lambda p: pipes.Contact("live", uid=54321) if str(p) == "{pipe}" else contact(p)
""")
    assert f"MPS client of {site.runtime}" in kernel.run("%gpushare attach --mps").stream
    assert "run by 54321" in kernel.run(f"%gpushare attach --mps {pipe}").stream
