"""Findings on each installed framework: its CUDA and cuDNN, and whether it has code for these GPUs."""

import importlib.util
import sys

from msgspec.structs import replace

from jupyter_gpushare.doctor.binaries.contents import read_binaries
from jupyter_gpushare.doctor.checks.code import check_all_code, check_code, check_runtime
from jupyter_gpushare.doctor.installed import Installation, inspect_framework
from jupyter_gpushare.doctor.machine import Machine
from jupyter_gpushare.doctor.report import Finding, dotted
from jupyter_gpushare.doctor.tasks import Children
from jupyter_gpushare.nvidia.child import NoAnswer

NAMES = {"torch": "PyTorch", "tensorflow": "TensorFlow", "jax": "JAX", "cupy": "CuPy"}
IMPORT_SECONDS = 90
_COMPILING = ("jax", "cupy")


def check_frameworks(machine: Machine, children: Children) -> list[Finding]:
    modules = [module for module in NAMES if module in sys.modules or importlib.util.find_spec(module)]
    tasks = {module: children.ask(inspect_framework, module, seconds=IMPORT_SECONDS) for module in modules}
    findings = [
        finding for module, task in tasks.items() for finding in _check(module, task.result(), machine)
    ]
    return findings or [Finding("frameworks", "note", f"None of {', '.join(NAMES.values())} is installed.")]


def _check(module: str, found: Installation | NoAnswer, machine: Machine) -> list[Finding]:
    name = NAMES[module]
    if isinstance(found, NoAnswer):
        cure = f'See what `python -c "import {module}"` does.'
        verdict_known = not found.timed_out
        return [Finding(name, "failed" if verdict_known else "unknown", f"On import, {found.reason}.", cure)]
    if found.problem:
        others = f" {_other_cudnns(found)}" if "libcudnn" in found.problem else ""
        cure = (
            f"Install {name} again with its NVIDIA packages, and keep other CUDA folders off LD_LIBRARY_PATH."
        )
        return [Finding(name, "failed", f"It cannot be imported: {found.problem}.{others}", cure)]
    if not found.is_for_cuda:
        cure = f"To use the GPU, install a CUDA build of {name}."
        return [Finding(name, "note", f"Version {found.version} is built without CUDA.", cure)]

    facts = f"Version {found.version}, for CUDA {dotted(found.cuda)}."
    cudnn = [_check_cudnn(name, found)] if found.cudnn_needed else []
    if found.cuda and (too_new := check_runtime(name, found.cuda[0], machine)):
        return [replace(too_new, evidence=f"{facts} {too_new.evidence}"), *cudnn]
    if module in _COMPILING:
        facts += " It compiles most of its code for the card as it runs."
    return [Finding(name, "ok", facts), *cudnn, *_check_libraries(name, found, machine)]


def _check_libraries(name: str, found: Installation, machine: Machine) -> list[Finding]:
    binaries = read_binaries(found.libraries)
    own = [binary for binary in binaries if binary.modules and not binary.is_nvidias]
    main = max(own, key=lambda binary: len(binary.modules), default=None)
    findings = []
    if main and (finding := check_code(main, machine)):
        findings.append(
            replace(finding, subject=f"{name}'s code", evidence=f"{main.path}: {finding.evidence}")
        )
    for other in check_all_code([binary for binary in binaries if binary is not main], machine):
        # Much of a framework works without any one of its lesser libraries.
        if other.verdict in ("warning", "failed"):
            findings.append(
                Finding(other.subject, "warning", f"{name} loads it. {other.evidence}", other.cure)
            )
    return findings


def _check_cudnn(name: str, found: Installation) -> Finding:
    assert found.cudnn_needed
    subject, needed = f"{name}'s cuDNN", found.cudnn_needed[:2]
    need = f"It needs {dotted(needed)} or a later {needed[0]}.x."
    package = f"nvidia-cudnn-cu{found.cuda[0] if found.cuda else 12}"
    cure = (
        f'pip install "{package}>={dotted(needed)},<{needed[0] + 1}", '
        "and keep any other cuDNN off LD_LIBRARY_PATH."
    )
    if found.cudnn_found is None:
        evidence = f"{need} libcudnn.so.{needed[0]} is missing. {_other_cudnns(found)}"
        return Finding(subject, "failed", evidence, cure)
    evidence = f"{need} It finds {dotted(found.cudnn_found)} ({found.cudnn_file or 'built in'})."
    if found.cudnn_found[0] != needed[0] or found.cudnn_found < needed:
        return Finding(subject, "failed", evidence, cure)
    return Finding(subject, "ok", evidence)


def _other_cudnns(found: Installation) -> str:
    return f"Found: {', '.join(found.other_cudnn_files) or 'no cuDNN at all'}."
