"""Becomes a client of one daemon: works out the variables, and has a trial client prove each of them."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from jupyter_gpushare.binding.gpus.devices import VISIBLE, Gpu
from jupyter_gpushare.binding.mps.survey import explain_code
from jupyter_gpushare.model.errors import MpsError, UsageError
from jupyter_gpushare.model.values.mps import MpsChoice
from jupyter_gpushare.model.values.sizes import format_size
from jupyter_gpushare.nvidia.mps.client import Trial
from jupyter_gpushare.nvidia.mps.control import PIPE, find_program
from jupyter_gpushare.nvidia.mps.trial import try_client

THREAD_PERCENTAGE = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"
MEMORY_LIMIT = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"
MEGABYTE = 1 << 20
SERVER_START_SECONDS = 12
RUNNING_SERVER_SECONDS = 5
# What a driver lacks below each CUDA version.
MISSING_BELOW = {
    11080: "cannot end a client's long launch safely at a restart",
    12020: "has no client priority for `low`",
}


@dataclass(frozen=True)
class MpsClient:
    """What a trial client was seen to get."""

    pipe: str
    multiprocessors: int
    multiprocessors_total: int
    memory_limit: int | None
    """On each GPU, for each process."""

    def __str__(self) -> str:
        limit = (
            f", and at most {format_size(self.memory_limit)} with its context" if self.memory_limit else ""
        )
        share = f"{self.multiprocessors} of {self.multiprocessors_total} SMs"
        return f"MPS client of {self.pipe}, with {share}{limit}."


@dataclass(frozen=True)
class Membership:
    client: MpsClient
    variables: dict[str, str]
    notes: tuple[str, ...]
    lease: IO[bytes] | None = None
    """Keeps a daemon of our own running."""


def join(
    pipe: Path,
    gpus: Sequence[Gpu],
    choice: MpsChoice,
    environment: Mapping[str, str],
    unlimited_environment: Mapping[str, str],
    has_server: bool,
) -> Membership:
    """Raises MpsError with a phrase that can follow the pipe's name."""
    unlimited = _served(unlimited_environment, RUNNING_SERVER_SECONDS if has_server else SERVER_START_SECONDS)
    uuids = [gpu.uuid for gpu in gpus]
    if not set(uuids) <= set(unlimited.uuids):
        raise MpsError(f"it does not serve GPU {','.join(str(gpu.index) for gpu in gpus)}")
    # A daemon numbers its devices from 0, whatever nvidia-smi calls them.
    ordinals = [unlimited.uuids.index(uuid) for uuid in uuids]
    whole = [unlimited.devices[ordinal] for ordinal in ordinals]
    variables = {PIPE: str(pipe), VISIBLE: ",".join(map(str, ordinals))}
    if choice.compute:
        variables[THREAD_PERCENTAGE] = _thread_percentage(choice.compute, environment)
    limits = [choice.memory.in_bytes(device.total) // MEGABYTE for device in whole] if choice.memory else []
    if limits:
        if not all(
            0 < limit <= device.total // MEGABYTE for limit, device in zip(limits, whole, strict=True)
        ):
            raise UsageError(f"--memory must be between 1 MiB and the card's {format_size(whole[0].total)}.")
        ceilings = [device.total for device in whole]
        if MEMORY_LIMIT in environment:
            allowed = _served({**environment, **variables}, SERVER_START_SECONDS, context=True).devices
            ceilings = [device.free for device in allowed]
            if any(limit * MEGABYTE > ceiling for limit, ceiling in zip(limits, ceilings, strict=False)):
                site_limit = f"{MEMORY_LIMIT}={environment[MEMORY_LIMIT]}"
                raise UsageError(f"--memory is above what this kernel's {site_limit} leaves. Ask for less.")
        limits = [
            min(limit + choice.context_allowance // MEGABYTE, ceiling // MEGABYTE)
            for limit, ceiling in zip(limits, ceilings, strict=False)
        ]
        # Whole megabytes: MPS reads 1.5G as 1M.
        variables[MEMORY_LIMIT] = ",".join(
            f"{uuid}={limit}M" for uuid, limit in zip(uuids, limits, strict=True)
        )

    trial = _served({**environment, **variables}, SERVER_START_SECONDS, context=True)
    if trial.uuids != uuids:
        raise MpsError("a trial client got other GPUs than those asked for")
    if (
        choice.compute
        and choice.compute < 100
        and trial.devices[0].multiprocessors >= whole[0].multiprocessors
    ):
        raise MpsError("a trial client kept every SM; --compute needs a Volta card or a newer one")
    if any(device.free > limit * MEGABYTE for device, limit in zip(trial.devices, limits, strict=False)):
        if not choice.context_allowance:
            raise MpsError("a trial client was not held to --memory, which needs driver 495 or the gate")
        limits = []
    memory_limit = limits[0] * MEGABYTE if limits else None
    client = MpsClient(str(pipe), trial.devices[0].multiprocessors, whole[0].multiprocessors, memory_limit)
    return Membership(client, variables, _shortcomings(trial))


def _served(environment: Mapping[str, str], seconds: float, context: bool = False) -> Trial:
    trial = try_client(environment, seconds, context)
    if trial.code:
        raise MpsError(explain_code(trial.code))
    if trial.is_client is False:
        raise MpsError("a trial client ran without MPS")
    return trial


def _thread_percentage(percent: float, environment: Mapping[str, str]) -> str:
    with contextlib.suppress(KeyError, ValueError):
        if percent > float(environment[THREAD_PERCENTAGE]):
            allowed = f"{THREAD_PERCENTAGE}={environment[THREAD_PERCENTAGE]}"
            raise UsageError(
                f"--compute {percent:g} is above the {allowed} that this kernel was started with."
            )
    return f"{percent:g}"


def _shortcomings(trial: Trial) -> tuple[str, ...]:
    missing = [lack for version, lack in MISSING_BELOW.items() if trial.version < version]
    if trial.is_client is None:
        missing.append("cannot confirm that a client gets MPS, though the daemon answers")
    version = f"{trial.version // 1000}.{trial.version % 1000 // 10}"
    notes = [f"This driver (CUDA {version}) {', and '.join(missing)}."] if missing else []
    if find_program() is None:
        notes.append("With no MPS control program here, let long launches end before a restart.")
    return tuple(notes)
