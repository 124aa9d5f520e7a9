"""Findings on the files that the user names, and on the libraries that are loaded in this process."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from jupyter_gpushare.doctor.binaries.contents import Binary, is_nvidias, loaded_files, read_binaries
from jupyter_gpushare.doctor.binaries.dependencies import Family, Missing, Search
from jupyter_gpushare.doctor.checks.code import check_all_code, check_code
from jupyter_gpushare.doctor.machine import Machine
from jupyter_gpushare.doctor.report import Finding

_REPLACED = " (deleted)"


def read_loaded() -> list[Binary]:
    return read_binaries(loaded_files())


def read_named(name: str, loaded: Sequence[Binary]) -> Family:
    """`name` is a path, or a program on the PATH."""
    path = os.path.expanduser(name) if "\0" not in name else name
    if path and not os.path.lexists(path):
        path = shutil.which(path) or path
    return Search(loaded).family(Path(path))


def check_named(family: Family, machine: Machine) -> list[Finding]:
    root = family.root
    if root.problem:
        cure = "Name an intact shared library, program, object file, cubin or fatbin."
        return [Finding(str(root.path), "failed", f"It {root.problem}.", cure)]
    needed = check_all_code(family.needed, machine)
    own = check_code(root, machine) or Finding(
        str(root.path),
        "ok" if needed else "note",
        "It holds no GPU code of its own. What it compiles or opens as it runs cannot be seen here.",
    )
    damaged = [
        Finding(str(binary.path), "unknown", f"{root.path.name} needs it, and it {binary.problem}.")
        for binary in family.needed
        if binary.problem
    ]
    missing = [_check_missing(library, root) for library in family.missing]
    return [own, *_faults_and_summary(f"libraries of {root.path.name}", needed), *damaged, *missing]


def check_loaded(binaries: Sequence[Binary], machine: Machine) -> list[Finding]:
    if not machine.cards:
        return [Finding("loaded libraries", "unknown", "No GPU was found to compare them with.")]
    findings = _faults_and_summary("loaded libraries", check_all_code(binaries, machine))
    nothing = Finding("loaded libraries", "note", "None that holds GPU code is loaded yet.")
    return [*findings, *_check_replaced(binaries)] or [nothing]


def _check_replaced(binaries: Sequence[Binary]) -> list[Finding]:
    """A rebuilt library changes nothing for a kernel that has the old one."""
    gone = [str(binary.path) for binary in binaries if binary.problem]
    return [
        Finding(
            str(successor.path),
            "warning",
            "It was replaced after this kernel loaded it. The kernel still runs the old code.",
            "Restart the kernel.",
        )
        for successor in read_binaries(
            path.removesuffix(_REPLACED) for path in gone if path.endswith(_REPLACED)
        )
        if successor.modules
    ]


def _faults_and_summary(subject: str, findings: Sequence[Finding]) -> list[Finding]:
    sound = [Path(finding.subject).name for finding in findings if finding.verdict == "ok"]
    summary = [Finding(subject, "ok", f"These have code for every GPU here: {', '.join(sound)}.")]
    return [*(finding for finding in findings if finding.verdict != "ok"), *(summary if sound else [])]


def _check_missing(library: Missing, root: Binary) -> Finding:
    others = ", ".join(map(str, library.other_versions)) or "no other version"
    evidence = f"{library.needed_by.name} needs it, and the loader does not find it. Found: {others}."
    cure = f"Install {library.name}, or put its folder on LD_LIBRARY_PATH."
    if root.is_program:
        return Finding(library.name, "failed", evidence, cure)
    evidence += " That is harmless only if it is loaded first, as `import torch` loads its own."
    return Finding(library.name, "warning" if is_nvidias(library.name) else "note", evidence, cure)
