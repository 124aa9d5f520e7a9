"""Measures every workload beside every one, itself included, for each way of sharing, in fresh processes."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from jupyter_gpushare.binding.attach.binder import Binder
from jupyter_gpushare.binding.gpus.devices import VISIBLE, Devices
from jupyter_gpushare.model.errors import GpushareError
from jupyter_gpushare.model.values.mps import MpsChoice
from jupyter_gpushare.nvidia.mps.control import PIPE
from jupyter_gpushare.nvidia.mps.pipes import NO_PIPE
from jupyter_gpushare.profiling.measure import messages
from jupyter_gpushare.profiling.measure.neighbours import WorkerNeighbour
from jupyter_gpushare.profiling.measure.profiler import Profiler, Progress, open_profiler
from jupyter_gpushare.profiling.measure.worker_handle import Unmeasurable, WorkerHandle
from jupyter_gpushare.profiling.records import (
    SHARING_TITLES,
    MatrixRecording,
    Participant,
    Run,
    Series,
    Sharing,
)
from jupyter_gpushare.profiling.report.matrix import Matrix


def measure_matrix(workloads: Mapping[str, str], each: float, progress: Progress) -> Matrix:
    with open_profiler(progress) as profiler:
        progress.announce(
            f"Each workload will run many times, in up to {len(workloads) + 1} processes at once. "
            "Interrupt to stop."
        )
        measured: list[Series] = []
        for sharing in SHARING_TITLES:
            try:
                with _environment(profiler, sharing) as environment:
                    measured += _measure(profiler, workloads, sharing, environment, each)
            except GpushareError as error:
                problem = str(error).partition("\n")[0].rstrip(".")
                measured += [_unmeasured(name, workloads, sharing, problem) for name in workloads]
        return Matrix(MatrixRecording(profiler.machine(), tuple(measured), profiler.notes()))


@contextlib.contextmanager
def _environment(profiler: Profiler, sharing: Sharing) -> Iterator[Mapping[str, str]]:
    if (sharing == "mps") == (profiler.session.info.mps_pipe is not None):
        yield os.environ
    elif sharing == "time-slicing":
        yield {**os.environ, VISIBLE: profiler.card.uuid, PIPE: NO_PIPE}
    else:
        plain = {name: value for name, value in os.environ.items() if (name, value) != (PIPE, NO_PIPE)}
        devices = Devices(plain)
        setup = Binder(devices, plain, MpsChoice()).bind(devices.with_uuids([profiler.card.uuid]))
        with (setup.mps and setup.mps.lease) or contextlib.nullcontext():
            yield {**plain, **setup.variables}


def _measure(
    profiler: Profiler,
    workloads: Mapping[str, str],
    sharing: Sharing,
    environment: Mapping[str, str],
    each: float,
) -> list[Series]:
    rows = {name: _unmeasured(name, workloads, sharing, None) for name in workloads}
    with contextlib.ExitStack() as cleanup:
        profiler.progress.show(f"starting the workloads under {SHARING_TITLES[sharing]}")
        subjects = {
            name: cleanup.enter_context(contextlib.closing(WorkerHandle(code, environment)))
            for name, code in workloads.items()
        }
        for name, worker in subjects.items():
            rows[name] = replace(rows[name], problem=_problem(worker, sharing))
        for name, code in workloads.items():
            with contextlib.closing(WorkerHandle(code, environment)) as twin:
                _problem(twin, sharing)  # Its set-up must be over. A failure is told again at its start.
                for subject, row in rows.items():
                    if not row.problem:
                        rows[subject] = _pair(
                            profiler, row, subjects[subject], WorkerNeighbour(name, twin), each
                        )
    return list(rows.values())


def _pair(
    profiler: Profiler, row: Series, subject: WorkerHandle, neighbour: WorkerNeighbour, each: float
) -> Series:
    def timer(seconds: float, fewest: int) -> list[Run]:
        return subject.ask(messages.Time(seconds, fewest), messages.Timed).runs

    try:
        return profiler.measure(row, timer, [neighbour], each)
    except Unmeasurable as failure:
        return replace(row, problem=str(failure))


def _problem(worker: WorkerHandle, sharing: Sharing) -> str | None:
    try:
        uses_mps = worker.ready().uses_mps
    except Unmeasurable as failure:
        return str(failure)
    is_as_meant = uses_mps in (None, sharing == "mps")
    return None if is_as_meant else f"CUDA started {'with' if uses_mps else 'without'} MPS"


def _unmeasured(name: str, workloads: Mapping[str, str], sharing: Sharing, problem: str | None) -> Series:
    return Series(name, sharing, tuple(Participant(other, "cell") for other in workloads), problem=problem)
