"""Runs checked matrix products on each GPU, alone and beside a rival, and says only what that showed."""

import contextlib
import select
import sys
from collections.abc import Iterator

from jupyter_gpushare.doctor.machine import Machine
from jupyter_gpushare.doctor.report import Finding
from jupyter_gpushare.doctor.tasks import Children
from jupyter_gpushare.nvidia import child_main
from jupyter_gpushare.nvidia.child import Child, NoAnswer
from jupyter_gpushare.nvidia.driver import DriverError
from jupyter_gpushare.nvidia.loads.products import ProductCounts, check_products, contend

RUN_SECONDS = 1
LIMIT_SECONDS = 30
_LEAVE_SECONDS = 5
_READY = b"ready\n"
# Out of memory, device busy, and MPS's refusals: the card was not to be had, which says nothing about it.
_NO_ROOM = (2, 46, 805, 807, 808, 809)

Outcome = ProductCounts | NoAnswer


def verify_gpus(machine: Machine) -> list[Finding]:
    if not machine.visible:
        return [Finding("products", "unknown", "CUDA has no GPU here to run them on.")]
    ordinals = range(len(machine.visible))
    alone = _run_products(list(ordinals))
    with contextlib.ExitStack() as stack:
        rivals = [stack.enter_context(_rival(ordinal)) for ordinal in ordinals]
        absent = {n: excuse for n, rival in enumerate(rivals) if (excuse := _await_start(rival))}
        contended = _run_products([ordinal for ordinal in ordinals if ordinal not in absent]) | absent
        for ordinal, rival in enumerate(rivals):
            outcome = contended[ordinal]
            if isinstance(outcome, ProductCounts) and not outcome.wrong and rival.process.poll() is not None:
                contended[ordinal] = NoAnswer("the rival did not last")
    return [
        _judge(machine.label(device.uuid), f"{device.name} ({device.uuid})", alone[n], contended[n])
        for n, device in enumerate(machine.visible)
    ]


def run_rival(ordinal: int) -> None:
    try:
        contend(ordinal, announce=lambda: child_main.say(_READY))
    except DriverError as failure:
        sys.exit(str(failure))


def _run_products(ordinals: list[int]) -> dict[int, Outcome]:
    # No `with`: after an interrupt they end by themselves, and a client killed at work can hang MPS.
    checkers = Children()
    tasks = {n: checkers.ask(check_products, n, RUN_SECONDS, seconds=LIMIT_SECONDS) for n in ordinals}
    return {ordinal: task.result() for ordinal, task in tasks.items()}


@contextlib.contextmanager
def _rival(ordinal: int) -> Iterator[Child[None]]:
    rival = Child(run_rival, ordinal)
    try:
        yield rival
    finally:
        if rival.process.returncode is None:
            rival.result(_LEAVE_SECONDS)  # Closing its input tells it to leave.


def _await_start(rival: Child[None]) -> NoAnswer | None:
    assert rival.process.stdout is not None
    waiting = select.poll()
    waiting.register(rival.process.stdout)
    if not waiting.poll(LIMIT_SECONDS * 1000):
        return NoAnswer(f"the rival did not start within {LIMIT_SECONDS} s")
    if rival.process.stdout.readline() == _READY:
        return None
    failure = rival.result(_LEAVE_SECONDS)
    return failure and NoAnswer(f"the rival did not start: {failure.reason}")


def _judge(label: str, card: str, alone: Outcome, contended: Outcome) -> Finding:
    subject = f"products on {label}"
    evidence = f"{card}. Alone: {_words(alone)}. Beside a rival process: {_words(contended)}."
    results = [outcome for outcome in (alone, contended) if isinstance(outcome, ProductCounts)]
    if any(counts.wrong or counts.error not in (None, *_NO_ROOM) for counts in results):
        cure = (
            "Do not trust this card's results: choose another with --gpu. The cause is not shown. Give this "
            "report to an administrator, who can look for Xid and ECC errors and run `dcgmi diag`."
        )
        return Finding(subject, "failed", evidence, cure)
    if len(results) < 2 or any(counts.problem for counts in results):
        return Finding(subject, "unknown", evidence, "Try again when the card can take two more processes.")
    return Finding(subject, "ok", evidence)


def _words(outcome: Outcome) -> str:
    if isinstance(outcome, NoAnswer):
        return f"n/a, as {outcome.reason}"
    if not outcome.products:
        return f"n/a, as {outcome.problem}"
    count = f"all {outcome.products} were exact"
    if outcome.wrong:
        count = f"{outcome.wrong} of {outcome.products} were wrong ({outcome.example})"
    return f"{count}, and then {outcome.problem}" if outcome.problem else count
