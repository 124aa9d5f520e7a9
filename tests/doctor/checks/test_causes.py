"""Faults that look like others: the toolkit's stub in the driver's place, and a locked store."""

import contextlib
import sqlite3
import subprocess

import pytest

from tests.doctor.reports import doctor, doctor_in, expect
from tests.kernel.frontend import LOAD, complaint, outcome
from tests.site import START_CUDA, eventually

STUBBED = ["cuInit", "cuDriverGetVersion", "cuDeviceGetCount", "cuGetErrorString"]


@pytest.fixture
def stub(site):
    """As the toolkit's: it has the driver's SONAME, and every call gives CUDA_ERROR_STUB_LIBRARY."""
    file = site.work / "stubs" / "libcuda.so"
    file.parent.mkdir()
    source = "".join(f"int {name}(void) {{ return 34; }}\n" for name in STUBBED)
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", file, "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    return file


def first_on_the_path(site, stub):
    return {"LD_LIBRARY_PATH": f"{stub.parent}:{site.env['LD_LIBRARY_PATH']}"}


def test_a_stub_under_the_drivers_name_is_named_even_after_a_good_attach(site, stub):
    stub.with_name("libcuda.so.1").symlink_to(stub)
    assert site.command("run", "--", "true").returncode == 0
    refused = site.command("run", "--", "true", **first_on_the_path(site, stub))
    assert (refused.returncode, f"{stub} is the CUDA toolkit's stub" in refused.stderr) == (1, True)
    expect(doctor(site, **first_on_the_path(site, stub)), "driver", "failed", stub, "stub", "LD_LIBRARY_PATH")


def test_a_stub_under_the_name_for_linking_is_named(site, stub):
    env = first_on_the_path(site, stub)
    gated, stubbed = site.bare_kernel(**env), site.bare_kernel(**env)
    expect(doctor(site, **env), "library path", "warning", stub, "LD_LIBRARY_PATH")
    assert "library path" not in str(doctor(site))
    assert f"{stub} is the CUDA toolkit's stub" in gated.run(f"{LOAD}\n%gpushare attach\n{START_CUDA}").stream

    said = stubbed.run(f"import ctypes\nctypes.CDLL('libcuda.so')\n{LOAD}\n%gpushare attach").stream
    assert "has loaded it, so CUDA cannot start here" in said
    expect(doctor_in(stubbed), "library path", "warning", stub, "has loaded it")


def test_a_locked_store_is_named_and_the_broker_is_not_blamed(site):
    [kernel] = site.kernels("")
    kernel.run("gpu.spin(0.01)\n%gpushare history")
    # A launch that is reported late would count towards the next cell.
    eventually(lambda: site.row(kernel)["launches"] == 1)
    store = site.runtime / "personal.sqlite"
    with contextlib.closing(sqlite3.connect(store, timeout=60)) as other:
        other.execute("BEGIN EXCLUSIVE")
        cell = kernel.submit("gpu.spin(0.01)\nimport time\nwhile not os.path.exists('go'): time.sleep(0.01)")
        eventually(lambda: site.row(kernel)["launches"] == 2)
        (site.work / "go").touch()
        kernel.succeeded(cell)
        said = complaint(outcome(kernel, "%gpushare history"))
        assert f"{store} is locked by another program" in said
        report = doctor(site)
        expect(report, "broker", "ok")
        expect(report, "history", "warning", "is locked by another program")
    assert kernel.run("%gpushare history").text.count("gpu.spin(0.01)") == 2
