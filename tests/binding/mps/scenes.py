"""Machines with MPS daemons, as sites set them up."""

import psutil

from tests.site import START_CUDA

WHAT_CUDA_GIVES = f"""
{START_CUDA}
import ctypes
def attribute(number):
    value = ctypes.c_int()
    return None if gpu.cuda.cuDeviceGetAttribute(ctypes.byref(value), number, 0) else value.value
{{"uuid": gpu.uuid, "mps": attribute(133), "sms": attribute(16)}}
"""


def daemon_for_each_gpu(site):
    """Returns their parent folder."""
    parent = site.folder / "tmp" / "nvidia-mps-pipes"
    for gpu in range(len(site.machine.uuids)):
        site.machine.start_mps(parent / str(gpu), [gpu])
    return parent


def own_daemons(site):
    def is_own(process):
        pipe = (process.info["environ"] or {}).get("CUDA_MPS_PIPE_DIRECTORY", "")
        return "-d" in (process.info["cmdline"] or ()) and pipe.startswith(str(site.runtime))

    return [process.pid for process in psutil.process_iter(["cmdline", "environ"]) if is_own(process)]


def assert_is_client(site, kernel, gpu):
    given = kernel.evaluate(WHAT_CUDA_GIVES)
    assert (given["uuid"], given["mps"]) == (site.machine.uuids[gpu], 1)
    return given
