"""Whether compiled code suits this machine's GPUs and driver."""

import re
from collections.abc import Sequence

from jupyter_gpushare.doctor.binaries.contents import Binary
from jupyter_gpushare.doctor.binaries.targets import OLDEST_CAPABILITY, OLDEST_DRIVER, Version, digits
from jupyter_gpushare.doctor.machine import Machine
from jupyter_gpushare.doctor.report import Finding, Severity, dotted, severity

# NVIDIA's other libraries keep code in private forms, or serve some cards only and are loaded on all.
_JUDGED_NVIDIA = re.compile(r"lib(cublas|curand|cusolver|cusparse|cudnn_ops|cudnn_ops_infer|nccl)[.-]")


def check_code(binary: Binary, machine: Machine) -> Finding | None:
    """The worst that holds for any of the cards. None for a file that has nothing to do with CUDA."""
    subject = str(binary.path)
    if binary.cuda_major and (too_new := check_runtime(subject, binary.cuda_major, machine)):
        return too_new
    if not binary.modules:
        return None
    holds = f"It holds {', '.join(dict.fromkeys(map(str, binary.targets)))}."
    if not machine.cards:
        return Finding(subject, "unknown", f"{holds} No GPU was found to compare that with.")
    findings = []
    for capability, cards in cards_by_capability(machine).items():
        verdict, evidence, cure = _fit(binary, capability, cards, machine.cuda_version)
        findings.append(Finding(subject, verdict, evidence, cure))
    worst = max(findings, key=severity)
    evidence = " ".join(finding.evidence for finding in findings if finding.verdict == worst.verdict)
    return Finding(subject, worst.verdict, f"{holds} {evidence}", worst.cure)


def check_all_code(binaries: Sequence[Binary], machine: Machine) -> list[Finding]:
    """For files that the user did not name: those that cannot be judged are passed over."""
    findings = (check_code(binary, machine) for binary in binaries)
    return [finding for finding in findings if finding and finding.verdict != "unknown"]


def check_runtime(subject: str, cuda_major: int, machine: Machine) -> Finding | None:
    """A failure, if this CUDA is too new for the driver or a card. A newer minor version does no harm."""
    oldest = OLDEST_CAPABILITY.get(min(cuda_major, max(OLDEST_CAPABILITY)), (0, 0))
    for capability, cards in cards_by_capability(machine).items():
        if capability < oldest:
            last = max(
                (major for major, least in OLDEST_CAPABILITY.items() if least <= capability), default=10
            )
            evidence = f"It is built for CUDA {cuda_major}, which starts at capability {dotted(oldest)}"
            cure = f"Use a build for CUDA {last}, with code for sm_{digits(capability)}."
            return Finding(subject, "failed", f"{evidence}, so it cannot run on {cards}.", cure)
    if machine.cuda_version and cuda_major > machine.cuda_version[0]:
        driver = f"{OLDEST_DRIVER[cuda_major]} or later" if cuda_major in OLDEST_DRIVER else "a newer one"
        return Finding(
            subject,
            "failed",
            f"It needs CUDA {cuda_major}, and the driver supports only up to {dotted(machine.cuda_version)}.",
            f"Use a build for CUDA {machine.cuda_version[0]}, or have the driver upgraded to {driver}.",
        )
    return None


def cards_by_capability(machine: Machine) -> dict[Version, str]:
    """Each with its cards in words, as in "GPU 0, GPU 1 (capability 8.0)"."""
    labels: dict[Version, list[str]] = {}
    for card in machine.cards:
        labels.setdefault(card.capability, []).append(card.label)
    return {key: f"{', '.join(names)} (capability {dotted(key)})" for key, names in labels.items()}


def _fit(
    binary: Binary, card: Version, cards: str, driver: Version | None
) -> tuple[Severity, str, str | None]:
    number = digits(card)
    rebuild = (
        f"Install a build with sm_{number}, or rebuild it with nvcc -arch=sm_{number}, "
        f'TORCH_CUDA_ARCH_LIST="{dotted(card)}" or CMAKE_CUDA_ARCHITECTURES={number}.'
    )
    if binary.is_nvidias:
        rebuild = f"Install a release of this library that supports capability {dotted(card)}."
    runnable = [target for target in binary.targets if target.runs(card, driver)]
    if not runnable:
        if binary.is_nvidias and not _JUDGED_NVIDIA.match(binary.links.soname or binary.path.name):
            return "unknown", f"NVIDIA's library may keep code for {cards} in a form of its own.", None
        if too_new := [target.needs_cuda for target in binary.targets if target.suits(card)]:
            evidence = (
                f"Only its PTX suits {cards}. That needs a driver for CUDA {dotted(min(too_new))}, "
                f"and this one supports up to {dotted(driver)}."
            )
            return "failed", evidence, f"{rebuild} Or have the driver upgraded."
        return "failed", f'None of that runs on {cards}: expect "no kernel image is available".', rebuild

    # NVIDIA's libraries choose among modules that are each for some cards only.
    modules = () if binary.is_nvidias else binary.modules
    lacking = [module for module in modules if not any(t.runs(card, driver) for t in module.targets)]
    if lacking:
        theirs = sorted({target for module in lacking for target in module.targets})
        evidence = (
            f"But {len(lacking)} of its {len(modules)} parts hold only {', '.join(map(str, theirs))}, "
            f"and fail if they are called on {cards}."
        )
        # Parts for later cards, or for one kind, are usually called only where they run.
        is_stale = any(all(t.capability < card and not t.variant for t in part.targets) for part in lacking)
        return "warning" if is_stale else "note", evidence, f"{rebuild} Clear the build folder first."
    if all(target.is_ptx for target in runnable):
        evidence = f"It runs on {cards} once the driver has compiled its PTX, so its first use is slow."
        return "note", evidence, rebuild
    return "ok", f"It has code for {cards}.", None
