"""The last few minutes, a moment for each second. Lists on the wire, since there are many."""

from msgspec import Struct

from jupyter_gpushare.model.status.snapshot import KernelState

MOMENT_SECONDS = 1.0
MOMENTS_KEPT = 300


class GpuMoment(Struct, frozen=True, array_like=True):
    index: int
    utilization: int | None
    memory_used: int | None


class KernelMoment(Struct, frozen=True, array_like=True):
    id: str
    state: KernelState
    """What it did for most of that second, unless that was nothing."""
    utilization: int | None


class Moment(Struct, frozen=True):
    time: float
    """Seconds since 1970."""
    gpus: tuple[GpuMoment, ...]
    kernels: tuple[KernelMoment, ...]
