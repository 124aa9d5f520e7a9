"""Frameworks, imported in child processes: the real TensorFlow, and stand-ins for CUDA builds."""

import importlib.metadata
import importlib.util

import pytest

from tests.doctor.builds import build, cudnn, fatbin
from tests.doctor.reports import doctor, expect

TORCH = """
import ctypes, types
print("frameworks print as they are imported")
ctypes.CDLL({library!r})
__version__, version = "2.5.1", types.SimpleNamespace(cuda={cuda!r})
_C = types.SimpleNamespace(_cudnn=types.SimpleNamespace(getCompileVersion=lambda: (9, 5, 1)))
"""
TENSORFLOW = """
import types
__version__ = "2.18.0"
build = dict(is_cuda_build=True, cuda_version="12.5.1", cudnn_version={cudnn!r})
sysconfig = types.SimpleNamespace(get_build_info=lambda: build)
"""


def examine_with(site, **sources):
    """These packages hide any real ones."""
    for module in ("torch", "tensorflow", "jax", "cupy"):
        (site.work / f"{module}.py").write_text(sources.get(module, "raise ImportError('hidden')"))
    return doctor(site, frameworks=True, PYTHONPATH=str(site.work))


def torch_with(site, target, cudnn_number, cuda="12.4"):
    folder = site.work / "lib"
    library = build(folder / "libtorch_cuda.so", fatbin(target), needs=[cudnn(folder, 9, cudnn_number)])
    return TORCH.format(library=str(library), cuda=cuda)


def test_the_real_tensorflow_is_described(site):
    if not importlib.util.find_spec("tensorflow") or not any(
        importlib.metadata.distributions(name="tensorflow-cpu")
    ):
        pytest.skip("tensorflow-cpu is not installed")
    version = importlib.metadata.version("tensorflow-cpu")
    expect(doctor(site, frameworks=True), "TensorFlow", "note", version, "without CUDA")


def test_a_sound_build_passes_and_a_missing_cudnn_is_named(site):
    older = cudnn(site.work / "nvidia" / "cudnn" / "lib", 8, 8907)
    report = examine_with(
        site, torch=torch_with(site, "sm_80", 91002), tensorflow=TENSORFLOW.format(cudnn="99")
    )
    expect(report, "PyTorch", "ok", "2.5.1", "CUDA 12.4")
    expect(report, "PyTorch's cuDNN", "ok", "9.10.2")
    expect(report, "PyTorch's code", "ok", "sm_80")
    expect(report, "TensorFlow's cuDNN", "failed", "libcudnn.so.99 is missing", older)


def test_an_old_cudnn_and_a_build_for_another_card_are_named(site):
    report = examine_with(site, torch=torch_with(site, "sm_70", 90100))
    expect(report, "PyTorch's cuDNN", "failed", "needs 9.5", "finds 9.1.0", "nvidia-cudnn-cu12>=9.5")
    expect(report, "PyTorch's code", "failed", "libtorch_cuda.so", "sm_70", "capability 8.0")


def test_a_runtime_newer_than_the_driver_is_named_and_a_crash_is_survived(make_site):
    site = make_site(driver="550.54")
    report = examine_with(
        site,
        torch=torch_with(site, "sm_80", 90501, cuda="13.0"),
        tensorflow=TENSORFLOW.format(cudnn=""),
        jax="import os; os.kill(os.getpid(), 9)",
        cupy="import ctypes; ctypes.CDLL('libcudnn.so.99')",
    )
    expect(report, "PyTorch", "failed", "for CUDA 13.0", "only up to 12.4", "580")
    expect(report, "TensorFlow", "ok", "CUDA 12.5.1")
    expect(report, "JAX", "failed", "signal 9")
    expect(report, "CuPy", "failed", "cannot be imported", "libcudnn.so.99")
