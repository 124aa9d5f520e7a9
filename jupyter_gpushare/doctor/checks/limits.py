"""Findings on what a container leaves to this process: shared memory, RAM, CPUs and threads."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from jupyter_gpushare.doctor.report import Finding
from jupyter_gpushare.model.values.sizes import format_size

SHARED_MEMORY = Path("/dev/shm")
GROUPS, OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_ENOUGH_SHARED = 1 << 30
_ENOUGH_MEMORY = 4 << 30
_ENOUGH_THREADS = 1024
# Version 1 writes "no limit" as a number near 2**63.
_UNLIMITED = 1 << 60


def check_limits() -> list[Finding]:
    return [check_shared_memory(), check_container()]


def check_shared_memory() -> Finding:
    subject = str(SHARED_MEMORY)
    harm = "Data-loader workers die of bus errors, and NCCL loses its peers, when it runs out."
    enlarge = (
        "Docker: add --shm-size=8g or --ipc=host. "
        "Kubernetes: mount an emptyDir volume with `medium: Memory` at /dev/shm."
    )
    try:
        total, _, free = shutil.disk_usage(SHARED_MEMORY)
    except OSError as error:
        return Finding(subject, "warning", f"It cannot be used: {error.strerror}.", enlarge)
    if total == 0:
        return Finding(subject, "ok", "It has no size limit.")
    facts = f"{format_size(free)} of {format_size(total)} is free."
    if total < _ENOUGH_SHARED:
        return Finding(subject, "warning", f"{facts} {harm}", enlarge)
    if free < _ENOUGH_SHARED // 4:
        cure = f"Remove the files that dead jobs of yours have left there, or enlarge it. {enlarge}"
        return Finding(subject, "warning", f"{facts} {harm}", cure)
    return Finding(subject, "ok", facts)


def check_container() -> Finding:
    try:
        memory = _tightest("memory", "memory.max", "memory.limit_in_bytes")
        threads = _tightest("pids", "pids.max")
        cpus = min(filter(None, map(_cpu_quota, _folders("cpu"))), default=None)
    except OSError as error:
        return Finding("limits", "unknown", f"The control groups cannot be read: {error.strerror}.")
    cores = len(os.sched_getaffinity(0))
    found = [
        *([f"{format_size(memory)} of RAM"] if memory else []),
        *([f"{cpus:g} CPUs"] if cpus else []),
        *([f"{threads} threads"] if threads else []),
    ]
    if not found:
        return Finding("limits", "ok", "No control group that is visible here limits RAM, CPUs or threads.")
    harms, cures = [], []
    if memory and memory < _ENOUGH_MEMORY:
        harms.append("A framework's CUDA libraries can take that much RAM, and Linux then kills the kernel.")
        cures.append("Raise --memory (Docker) or resources.limits.memory (Kubernetes).")
    if threads and threads < _ENOUGH_THREADS:
        harms.append("A few kernels with data loaders need more threads.")
        cures.append("Raise --pids-limit (Docker) or podPidsLimit (Kubernetes).")
    if cpus and cpus * 2 < cores:
        harms.append(f"Libraries start a thread for each of {cores} cores, and are then throttled.")
        cures.append(f"Set OMP_NUM_THREADS={max(int(cpus), 1)}, and use no more data-loader workers.")
    evidence = " ".join([f"Control groups allow {', '.join(found)}.", *harms])
    return Finding("limits", "warning" if harms else "ok", evidence, " ".join(cures) or None)


def _folders(controller: str) -> Iterator[Path]:
    """This process's group and those above it, in either version's layout."""
    for line in OWN_GROUPS.read_text(errors="replace").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (GROUPS / controllers / part for part in (group, *group.parents))


def _tightest(controller: str, *names: str) -> int | None:
    limits = [limit for folder in _folders(controller) for name in names for limit in _numbers(folder / name)]
    return min((limit for limit in limits if limit < _UNLIMITED), default=None)


def _cpu_quota(folder: Path) -> float | None:
    names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    match [number for name in names for number in _numbers(folder / name)]:
        case [quota, period] if period:
            return quota / period
    return None


def _numbers(file: Path) -> list[int]:
    """Without "max" and -1, which mean no limit."""
    try:
        return [int(word) for word in file.read_text().split() if word.isdecimal()]
    except OSError:
        return []
