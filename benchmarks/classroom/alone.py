"""The baseline: each kind of cell, and the trainer, alone on the card and with no gate."""

from __future__ import annotations

import time
from dataclasses import dataclass
from statistics import median

from benchmarks.classroom.kernels import ClassroomRig, Kernel, Training
from benchmarks.classroom.plan import LONG, SECONDS_ALONE, SHORT

FIRST_BATCHES, ADJUSTMENTS = 20, 3
SAMPLES, LONG_SAMPLES = 9, 3
# A cell that follows another at once finds the caches warm.
PAUSE_SECONDS = 0.05
# The first is for its queue of launches to fill.
SETTLE_SECONDS, TRAINER_SECONDS = 0.3, 2


@dataclass(frozen=True)
class Alone:
    code: dict[str, str]
    samples: dict[str, list[float]]
    """Both by the kind of cell."""
    steps_per_second: float
    free_bytes: int
    student_bytes: int
    trainer_bytes: int
    """What each took of the card, with its context and caches."""

    def seconds(self, kind: str) -> float:
        return median(self.samples[kind])


def set_up_cell(size: int, seed: int) -> str:
    """It tries both kinds of cell, which loads their code and leaves their cache. Its value is a checksum."""
    return f"student = Student({size}, {seed})\nstudent.evaluate(2)\nstudent.train(2)\nstudent.checksum()"


def measure(rig: ClassroomRig, student: Kernel, trainer: Kernel, size: int) -> Alone:
    """It ends both kernels."""
    free = rig.machine.gpu_memory()[0]
    student.run(set_up_cell(size, 0), rig.patience)
    per_second = _batches_per_second(student, "evaluate", median(SHORT.values()))
    code = {kind: f"student.evaluate({max(round(per_second * SHORT[kind]), 1)})" for kind in SHORT}
    per_second = _batches_per_second(student, "train", SECONDS_ALONE[LONG] / 8)
    code[LONG] = f"student.train({round(per_second * SECONDS_ALONE[LONG])})"
    samples = {LONG: [student.run(code[LONG]).duration for _ in range(LONG_SAMPLES)]}
    for kind in [*SHORT] * SAMPLES:
        time.sleep(PAUSE_SECONDS)
        samples.setdefault(kind, []).append(student.run(code[kind]).duration)

    without_trainer = rig.machine.gpu_memory()[0]
    training = Training(rig, trainer)
    time.sleep(SETTLE_SECONDS)
    training.mark()
    time.sleep(TRAINER_SECONDS)
    rate = training.steps_per_second()
    trainer_bytes = without_trainer - rig.machine.gpu_memory()[0]
    rig.end_kernels([student, trainer])
    return Alone(code, samples, rate, free, free - without_trainer, trainer_bytes)


def _batches_per_second(kernel: Kernel, method: str, seconds: float) -> float:
    """In a cell of about that length."""
    batches = FIRST_BATCHES
    for _ in range(ADJUSTMENTS):
        time.sleep(PAUSE_SECONDS)
        rate = batches / min(kernel.run(f"student.{method}({batches})").duration for _ in range(2))
        batches = max(round(rate * seconds), 1)
    return rate
