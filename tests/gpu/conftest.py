"""Tests on a real GPU 0. Frameworks are imported only in kernels, never here."""

import subprocess
import sys
from contextlib import closing

import pytest

from tests.gpu.lab import Lab

# In a child, so that this process loads no NVIDIA library.
NAME_OF_GPU = "from pynvml import *; nvmlInit(); print(nvmlDeviceGetName(nvmlDeviceGetHandleByIndex(0)))"


@pytest.fixture(scope="session")
def real_gpu():
    found = subprocess.run([sys.executable, "-c", NAME_OF_GPU], capture_output=True, text=True, timeout=60)
    if found.returncode != 0:
        pytest.skip(f"no NVIDIA GPU: {found.stderr.strip().rpartition(': ')[2]}")
    if "simulated" in found.stdout.lower():
        pytest.skip("the GPU is simulated")


@pytest.fixture
def lab(real_gpu):
    with closing(Lab()) as lab:
        yield lab


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    lab = getattr(item, "funcargs", {}).get("lab")
    if call.when == "call" and report.failed and isinstance(lab, Lab):
        report.sections.append(("kernels and broker", lab.describe()))
    return report
