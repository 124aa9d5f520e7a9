"""A container's limits."""

import shutil

import pytest

from jupyter_gpushare.doctor.checks import limits

MIB, GIB = 1 << 20, 1 << 30


def shared_memory(monkeypatch, total, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: (total, total - free, free))
    return limits.check_shared_memory()


def test_64_mib_of_shared_memory_is_a_warning_with_the_docker_and_kubernetes_cures(monkeypatch):
    finding = shared_memory(monkeypatch, 64 * MIB, 64 * MIB)
    assert finding.verdict == "warning"
    assert "64 MiB" in finding.evidence
    assert "--shm-size" in finding.cure
    assert "medium: Memory" in finding.cure


def test_8_gib_of_shared_memory_is_enough_unless_it_is_full(monkeypatch):
    assert shared_memory(monkeypatch, 8 * GIB, 8 * GIB).verdict == "ok"
    assert shared_memory(monkeypatch, 8 * GIB, 10 * MIB).verdict == "warning"


@pytest.mark.parametrize(
    ("own", "files", "verdict", "words"),
    [
        ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, "ok", "No control group"),
        ("0::/", {"memory.max": 16 * GIB, "cpu.max": "3200000 100000"}, "ok", "16.0 GiB of RAM, 32 CPUs"),
        ("0::/pod/box", {"pod/memory.max": 2 * GIB, "pod/box/memory.max": 9 * GIB}, "warning", "2.0 GiB"),
        ("0::/", {"pids.max": 100}, "warning", "--pids-limit"),
        ("4:memory:/host/name", {"memory/memory.limit_in_bytes": (1 << 63) - 4096}, "ok", "No control group"),
        (
            "2:cpu,cpuacct:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": 200000, "cpu,cpuacct/cpu.cfs_period_us": 100000},
            "warning",
            "OMP_NUM_THREADS=2",
        ),
    ],
)
def test_control_groups_of_both_versions_are_read(monkeypatch, tmp_path, own, files, verdict, words):
    for name, content in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(limits, "GROUPS", tmp_path)
    monkeypatch.setattr(limits, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: set(range(64)))
    finding = limits.check_container()
    assert finding.verdict == verdict
    assert words in str(finding)
