"""Which builds run on which cards and drivers."""

import pytest

from jupyter_gpushare.doctor.binaries.contents import read_binary
from jupyter_gpushare.doctor.checks.code import check_code
from jupyter_gpushare.doctor.machine import Machine
from jupyter_gpushare.nvidia.nvml import Inventory, ListedCard
from jupyter_gpushare.nvidia.startup import Startup, VisibleDevice
from tests.doctor.builds import SAMPLES, build, fatbin
from tests.doctor.reports import doctor, doctor_in, expect, failures
from tests.kernel.frontend import loaded_kernel


@pytest.fixture
def judge(tmp_path):
    def judge(code, *cards, cuda=(13, 0), name="libmine.so"):
        listed = tuple(ListedCard(index, f"GPU-{index}", "Card", card) for index, card in enumerate(cards))
        visible = tuple(VisibleDevice(card.uuid, card.name, card.capability, False) for card in listed)
        (tmp_path / name).write_bytes(code)
        machine = Machine(Inventory(None, cards=listed), Startup(True, None, cuda, visible))
        return check_code(read_binary(tmp_path / name), machine)

    return judge


@pytest.mark.parametrize(
    ("target", "card", "verdict"),
    [
        ("sm_70", (8, 0), "failed"),
        ("sm_70", (8, 6), "failed"),
        ("sm_86", (8, 9), "ok"),
        ("sm_86", (8, 0), "failed"),
        ("compute_75", (8, 0), "note"),
        ("compute_75", (12, 0), "note"),
        ("compute_86", (8, 0), "failed"),
        ("sm_90a", (9, 0), "ok"),
        ("compute_90a", (10, 0), "failed"),
        ("sm_100a", (10, 3), "failed"),
        ("sm_100f", (10, 3), "ok"),
        ("compute_100f", (10, 3), "note"),
        ("compute_100f", (12, 0), "failed"),
    ],
)
def test_a_build_runs_only_where_cuda_allows(judge, target, card, verdict):
    assert judge(fatbin(target), card).verdict == verdict


def test_a_cuda_13_build_fails_on_capability_7_0(judge):
    finding = judge((SAMPLES / "variants.fatbin").read_bytes(), (7, 0))
    assert finding.verdict == "failed"
    assert "CUDA 13, which starts at capability 7.5" in finding.evidence
    assert "CUDA 12" in finding.cure


def test_ptx_that_is_newer_than_the_driver_fails_but_a_cubin_does_not(judge):
    finding = judge(fatbin("compute_75", ptx=(8, 7)), (8, 0), cuda=(12, 4))
    assert finding.verdict == "failed"
    assert "CUDA 12.8, and this one supports up to 12.4" in finding.evidence
    assert judge(fatbin("sm_80", "compute_75", ptx=(8, 7)), (8, 0), cuda=(12, 4)).verdict == "ok"


def test_of_two_kinds_of_card_only_the_one_without_code_is_named(judge):
    finding = judge(fatbin("sm_80"), (8, 0), (9, 0))
    assert finding.verdict == "failed"
    assert "GPU 1 (capability 9.0)" in finding.evidence
    assert "GPU 0" not in finding.evidence


def test_a_stale_part_is_a_warning_and_one_for_a_later_card_is_not(judge):
    stale = judge(fatbin("sm_80") + fatbin("sm_70"), (8, 0))
    assert stale.verdict == "warning"
    assert "1 of its 2 parts hold only sm_70" in stale.evidence
    assert judge(fatbin("sm_80") + fatbin("sm_90a"), (8, 0)).verdict == "note"


def test_nvidias_sparse_libraries_raise_no_false_alarm(judge):
    assert judge(fatbin("sm_80") + fatbin("sm_70"), (8, 0), name="libcublasLt.so.12").verdict == "ok"
    assert judge(fatbin("sm_52"), (8, 0), name="libcufft.so.11").verdict == "unknown"
    assert judge(fatbin("sm_70"), (8, 0), name="libcublas.so.10").verdict == "failed"


def test_without_a_gpu_the_verdict_is_unknown(judge):
    assert judge(fatbin("sm_80")).verdict == "unknown"


def test_a_build_for_an_older_card_is_foreseen_with_both_capabilities_and_the_cure(make_site):
    site = make_site(capability=(8, 6))
    old, fit = build(site.work / "old.so", fatbin("sm_70")), build(site.work / "fit.so", fatbin("sm_80"))
    report = doctor(site, old, fit)
    expect(report, old, "failed", "sm_70", "capability 8.6", "no kernel image", "-arch=sm_86")
    expect(report, fit, "ok")


def test_the_library_at_fault_is_named_among_those_a_rebuilt_one_needs(site):
    culprit = build(site.work / "libhelper.so", fatbin("sm_70"))
    rebuilt = build(site.work / "librebuilt.so", fatbin("sm_80"), needs=[culprit])
    assert failures(doctor(site, rebuilt)) == [str(culprit)]


def test_the_library_at_fault_is_named_among_those_loaded(site):
    culprit = build(site.work / "lib helper.so", fatbin("sm_70"))
    rebuilt = build(site.work / "librebuilt.so", fatbin("sm_80"))
    kernel = loaded_kernel(site)
    kernel.run(f"import ctypes; ctypes.CDLL({str(culprit)!r}); ctypes.CDLL({str(rebuilt)!r})")
    report = doctor_in(kernel)
    assert failures(report) == [str(culprit)]
    expect(report, "loaded libraries", "ok", rebuilt.name)

    build(culprit, fatbin("sm_80"))
    expect(doctor_in(kernel), culprit, "warning", "replaced", "Restart the kernel")


def test_a_programs_missing_cudnn_and_too_new_runtime_are_named(make_site):
    site = make_site(driver="550.54")
    cudnn, runtime = build(site.work / "libcudnn.so.9"), build(site.work / "libcudart.so.13")
    program = build(site.work / "train", needs=[cudnn, runtime], program=True)
    older = cudnn.rename(site.work / "libcudnn.so.8")
    report = doctor(site, program)
    expect(report, "libcudnn.so.9", "failed", "train needs it", older)
    expect(report, program, "failed", "needs CUDA 13", "up to 12.4", "580")


def test_bad_paths_fail_and_their_names_stay_text(site):
    finished = site.command("doctor", "--no-frameworks", "no\x1b[2J[red]such", "caf\udce9", "sh")
    assert (finished.returncode, finished.stderr) == (1, "")
    assert "no?[2J[red]such: It cannot be read: No such file" in finished.stdout
    assert "caf?: It cannot be read" in finished.stdout
    assert "sh: It holds no GPU code" in finished.stdout
