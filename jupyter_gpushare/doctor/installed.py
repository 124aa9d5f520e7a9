"""Imports a framework, and reports what it was built for and what it found. For a child process.

None is asked to use a GPU, so none takes memory.
"""

import contextlib
import ctypes
import importlib
import importlib.metadata
import importlib.util
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct

from jupyter_gpushare.doctor.binaries.contents import loaded_files
from jupyter_gpushare.doctor.binaries.dependencies import Search, library_path
from jupyter_gpushare.model.values.text import printable

Numbers = tuple[int, ...]
_JAX_CUDA_MAJORS = (13, 12, 11)
_CUDNN_REQUIREMENT = re.compile(r"nvidia[-_]cudnn[-_]cu(\d+).*?[>=]=\s*([\d.]+)")


class Installation(Struct):
    version: str | None = None
    problem: str | None = None
    """Why it cannot be imported."""
    is_for_cuda: bool = False
    cuda: Numbers | None = None
    cudnn_needed: Numbers | None = None
    cudnn_found: Numbers | None = None
    cudnn_file: str | None = None
    other_cudnn_files: tuple[str, ...] = ()
    """Listed where the one that is needed is missing."""
    libraries: tuple[str, ...] = ()


def inspect_framework(module: str) -> Installation:
    found = Installation()
    try:
        framework = importlib.import_module(module)
        found.version = str(framework.__version__)
    except Exception as error:
        found.problem = printable(" ".join(f"{type(error).__name__}: {error}".split()))[:600]
        if "libcudnn" in found.problem:
            found.other_cudnn_files = _cudnn_files()
        return found
    _READERS[module](framework, found)
    if found.cudnn_needed:
        _find_cudnn(found.cudnn_needed[0], found)
    found.libraries = tuple(filter(str.isprintable, loaded_files()))
    return found


def _read_torch(torch: Any, found: Installation) -> None:
    found.cuda = _numbers(torch.version.cuda)
    found.is_for_cuda = found.cuda is not None
    if found.is_for_cuda and hasattr(torch._C, "_cudnn"):
        found.cudnn_needed = tuple(torch._C._cudnn.getCompileVersion())


def _read_tensorflow(tensorflow: Any, found: Installation) -> None:
    build = tensorflow.sysconfig.get_build_info()
    found.is_for_cuda = bool(build.get("is_cuda_build"))
    if not found.is_for_cuda:
        return
    found.cuda, found.cudnn_needed = _numbers(build.get("cuda_version")), _numbers(build.get("cudnn_version"))
    # Newer builds say nothing of either, and older ones give only cuDNN's major version.
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for requirement in importlib.metadata.requires("tensorflow") or ():
            if match := _CUDNN_REQUIREMENT.match(requirement):
                found.cuda, found.cudnn_needed = found.cuda or _numbers(match[1]), _numbers(match[2])


def _read_jax(_: Any, found: Installation) -> None:
    for major in _JAX_CUDA_MAJORS:
        if importlib.util.find_spec(plugin := f"jax_cuda{major}_plugin"):
            found.is_for_cuda, found.cuda = True, (major,)
            # As the plugin does when it starts, which may put a wheel's cuDNN ahead of the library path's.
            with contextlib.suppress(ImportError, AttributeError):
                importlib.import_module(f"jax_plugins.xla_cuda{major}")._load_nvidia_libraries()
            with contextlib.suppress(ImportError, AttributeError):
                versions = importlib.import_module(f"{plugin}._versions")
                found.cuda = _cuda_version(versions.cuda_runtime_build_version())
                found.cudnn_needed = _cudnn_version(versions.cudnn_build_version())
            with contextlib.suppress(ImportError):
                importlib.import_module(f"{plugin}._linalg")
            return


def _read_cupy(cupy: Any, found: Installation) -> None:
    found.is_for_cuda = not cupy.cuda.runtime.is_hip
    if found.is_for_cuda:
        found.cuda = _cuda_version(cupy.cuda.driver.get_build_version())


_READERS: dict[str, Callable[[Any, Installation], None]] = {
    "torch": _read_torch,
    "tensorflow": _read_tensorflow,
    "jax": _read_jax,
    "cupy": _read_cupy,
}


def _find_cudnn(major: int, found: Installation) -> None:
    """The one that is loaded, or else the one that the framework would open."""
    name = f"libcudnn.so.{major}"
    loaded = [path for path in loaded_files() if Path(path).name.startswith(name)]
    for candidate in (*loaded, *(os.path.join(folder, name) for folder in _cudnn_folders()), name):
        with contextlib.suppress(OSError, AttributeError):
            get_version = ctypes.CDLL(candidate).cudnnGetVersion
            get_version.restype = ctypes.c_size_t
            found.cudnn_found, found.cudnn_file = _cudnn_version(get_version()), printable(candidate)
            return
    # It may be linked into the framework itself.
    if torch := sys.modules.get("torch"):
        found.cudnn_found = tuple(torch._C._cudnn.getRuntimeVersion())
    else:
        found.other_cudnn_files = _cudnn_files()


def _cudnn_folders() -> list[str]:
    return [*library_path(), *(os.path.join(entry, "nvidia", "cudnn", "lib") for entry in sys.path)]


def _cudnn_files() -> tuple[str, ...]:
    return tuple(printable(str(file)) for file in Search().versions_of("libcudnn.so", _cudnn_folders()))


def _numbers(version: object) -> Numbers | None:
    return tuple(map(int, re.findall(r"\d+", str(version or ""))))[:3] or None


def _cuda_version(number: int) -> Numbers:
    return number // 1000, number % 1000 // 10


def _cudnn_version(number: int) -> Numbers:
    # cuDNN 9 gave the minor version a second digit.
    major, rest = divmod(number, 10_000 if number >= 90_000 else 1000)
    return major, *divmod(rest, 100)
