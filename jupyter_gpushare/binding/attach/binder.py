"""Binds a process that has not started CUDA to its GPUs: directly, or through an MPS daemon.

With `--mps`, it is a client or the attach fails. Without, it is one only where the environment names a live
pipe or a card in exclusive mode leaves no other way, and attach says so. A default daemon is bypassed.
"""

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from jupyter_gpushare.binding.gpus.cards import read_cards
from jupyter_gpushare.binding.gpus.devices import NO_GPU, VISIBLE, Devices, Gpu
from jupyter_gpushare.binding.mps import joining
from jupyter_gpushare.binding.mps.joining import SERVER_START_SECONDS, Membership
from jupyter_gpushare.binding.mps.survey import HELD_BY_ANOTHER, Pipes, absolute, describe_live, explain_code
from jupyter_gpushare.model.errors import MpsError, SetupError, UsageError
from jupyter_gpushare.model.host.paths import runtime_folder
from jupyter_gpushare.model.status.mps import PipeStatus
from jupyter_gpushare.model.values.gpus import GpuChoice
from jupyter_gpushare.model.values.mps import MpsChoice
from jupyter_gpushare.model.values.text import printable
from jupyter_gpushare.nvidia.driver import NO_DEVICE, SUCCESS
from jupyter_gpushare.nvidia.mps.control import PIPE, PROGRAM, find_program
from jupyter_gpushare.nvidia.mps.own import OwnDaemon
from jupyter_gpushare.nvidia.mps.pipes import NO_PIPE, contact, default_pipe
from jupyter_gpushare.nvidia.mps.trial import ClientHangs, try_client

SURVEY_SECONDS = 6
WHEN_HELD = "Wait for them to leave; or, where the GPU is not in exclusive mode, use a bare --mps."


@dataclass(frozen=True)
class Setup:
    """What makes CUDA start on the chosen GPUs."""

    variables: Mapping[str, str] = field(default_factory=dict)
    mps: Membership | None = None
    notes: tuple[str, ...] = ()


class Binder:
    def __init__(self, devices: Devices, environment: Mapping[str, str], mps: MpsChoice | None) -> None:
        self._devices, self._environment, self._mps = devices, environment, mps
        self._pipes = Pipes(devices, environment)
        self._named: PipeStatus | None = None
        inherited = self._pipes.inherited
        self._inherited = inherited if inherited and contact(inherited).state == "live" else None

    def candidates(self, choice: GpuChoice) -> list[Gpu]:
        """The GPUs that `choice` names; or for auto, those to pick one from."""
        if choice.mode == "none":
            if self._mps:
                raise UsageError("--mps needs a GPU. Leave out --mps, or --gpu none.")
            return []
        self._use_inherited_numbering()
        target = self._mps.target if self._mps else None
        gpus = self._devices.named(choice) if choice.mode == "named" else self._devices.allowed()
        if isinstance(target, int) and target not in self._pipes.numbered:
            return self._numbered_gpu(target, gpus, choice)
        if target is not None:
            path = self._pipes.numbered[target] if isinstance(target, int) else absolute(target)
            return self._served_by_named(path, gpus, choice)
        return gpus if choice.mode == "named" else [gpu for gpu in gpus if self._is_reachable(gpu)] or gpus

    def bind(self, gpus: Sequence[Gpu]) -> Setup:
        if not gpus:
            return Setup(NO_GPU)
        if self._named:
            return self._join_or_refuse(self._named, gpus)
        if self._mps:
            return self._any_daemon(gpus)
        if self._inherited and (pipe := self._inherited_status) and _may_serve(pipe, gpus):
            return self._join_or_refuse(pipe, gpus, f"It uses MPS because {PIPE} names a live daemon.")
        if any(gpu.exclusive for gpu in gpus):
            if serving := self._serving(gpus):
                return self._join_or_refuse(
                    serving[0], gpus, "It uses MPS because the GPU is in exclusive mode."
                )
            self._check_not_taken(gpus)
        variables = self._devices.variables_for(gpus)
        unwanted = self._inherited or (None if self._pipes.inherited else default_pipe())
        if unwanted and contact(unwanted).state == "live":
            note = f"The MPS daemon at {printable(str(unwanted))} is bypassed. To use MPS, add --mps."
            return Setup({**variables, PIPE: NO_PIPE}, notes=(note,))
        return Setup(variables)

    @cached_property
    def _all(self) -> list[PipeStatus]:
        return self._pipes.survey(SURVEY_SECONDS)

    @cached_property
    def _inherited_status(self) -> PipeStatus | None:
        deadline = time.monotonic() + SERVER_START_SECONDS
        return self._pipes.inspect(self._inherited, deadline) if self._inherited else None

    def _serving(self, gpus: Sequence[Gpu]) -> list[PipeStatus]:
        """The healthy ones first."""
        serving = [pipe for pipe in self._all if pipe.gpus is not None and _may_serve(pipe, gpus)]
        return sorted(serving, key=lambda pipe: pipe.health != "healthy")

    def _use_inherited_numbering(self) -> None:
        """Beside a live pipe, as under Slurm or in a child of an MPS kernel, the numbers are the daemon's."""
        if not self._inherited or VISIBLE not in self._environment:
            return
        try:
            trial = try_client(self._environment, SERVER_START_SECONDS)
            # Numbers that the daemon does not have were meant as the machine's.
            if trial.code not in (SUCCESS, NO_DEVICE):
                raise MpsError(explain_code(trial.code))
        except MpsError as error:
            raise _refusal(str(self._inherited), str(error), f"Unset {PIPE} to do without it.") from None
        if trial.code == SUCCESS:
            self._devices.narrow_to(trial.uuids)

    def _numbered_gpu(self, number: int, gpus: list[Gpu], choice: GpuChoice) -> list[Gpu]:
        chosen = [gpu for gpu in gpus if gpu.index == number]
        if choice.mode == "named" and chosen != gpus:
            raise UsageError(f"--mps {number} means GPU {number}, but --gpu names another. Use a bare --mps.")
        if not chosen:
            numbers = ", ".join(str(gpu.index) for gpu in gpus)
            raise UsageError(
                f"--mps {number} names no pipe of the settings, and no GPU of this kernel's ({numbers}).\n"
                + describe_live(self._all)
            )
        return chosen

    def _served_by_named(self, path: Path, gpus: list[Gpu], choice: GpuChoice) -> list[Gpu]:
        pipe = self._named = self._pipes.inspect(path, time.monotonic() + SERVER_START_SECONDS)
        served = [gpu for gpu in gpus if gpu.index in (pipe.gpus or ())]
        if pipe.health == "healthy" and served and (choice.mode == "auto" or served == gpus):
            return served
        wanted = ",".join(str(gpu.index) for gpu in gpus if gpu not in served)
        fault = f"it does not serve GPU {wanted}" if pipe.health == "healthy" else pipe.detail
        raise _refusal(
            pipe.path, fault, _cure(pipe) or describe_live(self._pipes.survey(SURVEY_SECONDS, path))
        )

    def _is_reachable(self, gpu: Gpu) -> bool:
        if not self._mps and self._inherited_status:
            return _may_serve(self._inherited_status, [gpu])
        if not self._mps and not gpu.exclusive:
            return True
        if any(pipe.health == "healthy" for pipe in self._serving([gpu])):
            return True
        return not (gpu.exclusive and _holders([gpu])) and (not self._mps or find_program() is not None)

    def _any_daemon(self, gpus: Sequence[Gpu]) -> Setup:
        notes: list[str] = []
        can_start_own = find_program() is not None and not any(gpu.exclusive for gpu in gpus)
        for pipe in self._serving(gpus):
            if can_start_own and not self._pipes.is_trusted(pipe):
                continue
            try:
                return self._join(pipe, gpus, notes)
            except MpsError as error:
                # Only another user's hold is got round. A fault is for the user to hear of.
                if not _is_held(pipe, error) or not can_start_own:
                    raise _refusal(pipe.path, *_diagnosis(pipe, error)) from None
                notes.append(f"The daemon at {printable(pipe.path)} was passed over: {HELD_BY_ANOTHER}.")
        return self._own_daemon(gpus, notes)

    def _own_daemon(self, gpus: Sequence[Gpu], notes: list[str]) -> Setup:
        numbers = ",".join(str(gpu.index) for gpu in gpus)
        others = [pipe for pipe in self._all if not pipe.started_by_us]
        unknown = [pipe for pipe in others if pipe.gpus is None and pipe.health not in ("stale", "missing")]
        obstacle = f"{PROGRAM} is not on the PATH to start one with" if find_program() is None else None
        if unknown and (obstacle or any(gpu.exclusive for gpu in gpus)):
            # It may be the one that serves this card, and a rival could only get in its way.
            raise _refusal(unknown[0].path, unknown[0].detail, _cure(unknown[0]))
        if obstacle:
            raise SetupError(
                f"No MPS daemon serves GPU {numbers}, and {obstacle}.\n"
                "Install the driver's MPS programs, or attach without --mps."
            )
        self._check_not_taken(gpus)
        pipe = OwnDaemon.serving(runtime_folder(), [gpu.uuid for gpu in gpus]).pipe
        fresh = PipeStatus(str(pipe), "healthy", gpus=tuple(gpu.index for gpu in gpus), started_by_us=True)
        return self._join_or_refuse(fresh, gpus, *notes)

    def _join_or_refuse(self, pipe: PipeStatus, gpus: Sequence[Gpu], *notes: str) -> Setup:
        try:
            return self._join(pipe, gpus, notes)
        except MpsError as error:
            raise _refusal(pipe.path, *_diagnosis(pipe, error)) from None

    def _join(self, pipe: PipeStatus, gpus: Sequence[Gpu], notes: Sequence[str]) -> Setup:
        path, lease = Path(pipe.path), None
        with contextlib.ExitStack() as on_failure:
            if pipe.started_by_us:
                # It may have been on its way out. With the lease it stays, so only now does its health count.
                daemon = OwnDaemon(path)
                lease = on_failure.enter_context(daemon.lease(daemon.uuids() or [gpu.uuid for gpu in gpus]))
                pipe = self._pipes.inspect(path, time.monotonic() + SURVEY_SECONDS)
            if pipe.health != "healthy":
                raise MpsError(pipe.detail)
            unlimited, choice = self._pipes.client_environment(path), self._mps or MpsChoice()
            membership = joining.join(path, gpus, choice, self._environment, unlimited, bool(pipe.clients))
            on_failure.pop_all()
        if not self._pipes.is_trusted(pipe):
            notes = [
                *notes,
                f"That daemon is run by {pipe.owner or 'another user'}, who can end its clients.",
            ]
        return Setup(membership.variables, replace(membership, lease=lease), (*notes, *membership.notes))

    def _check_not_taken(self, gpus: Sequence[Gpu]) -> None:
        if holders := _holders([gpu for gpu in gpus if gpu.exclusive]):
            closed = [f"{pipe.path}: {pipe.detail}" for pipe in self._all if pipe.health == "unreadable"]
            hint = f" One pipe is out of reach ({printable(closed[0])})." if closed else ""
            raise SetupError(
                f"{holders[0]}, and no MPS pipe for it was found.{hint}\nChoose another with --gpu."
            )


def _holders(gpus: Sequence[Gpu]) -> list[str]:
    uuids = {gpu.uuid for gpu in gpus}
    return [
        f"GPU {card.index} is in exclusive mode, held by process {process.pid} ({process.name or 'unknown'})"
        for card in (read_cards().gpus if uuids else ())
        for process in card.outsiders
        if card.uuid in uuids
    ]


def _may_serve(pipe: PipeStatus, gpus: Sequence[Gpu]) -> bool:
    return pipe.gpus is None or all(gpu.index in pipe.gpus for gpu in gpus)


def _is_held(pipe: PipeStatus, error: MpsError) -> bool:
    return pipe.health == "busy" or (isinstance(error, ClientHangs) and bool(pipe.clients))


def _diagnosis(pipe: PipeStatus, error: MpsError) -> tuple[str, str]:
    return (HELD_BY_ANOTHER, WHEN_HELD) if _is_held(pipe, error) else (str(error), _cure(pipe))


def _cure(pipe: PipeStatus) -> str:
    clients = f" (process {', '.join(map(str, pipe.clients))})" if pipe.clients else ""
    return {
        "busy": WHEN_HELD,
        "faulted": f"It recovers once its clients{clients} have ended. `doctor` names their kernels.",
        "unresponsive": "Ask its owner to restart it, or attach without --mps.",
        "unreadable": "Ask its owner for access.",
    }.get(pipe.health, "")


def _refusal(path: str, fault: str, cure: str) -> SetupError:
    cure = cure or "`doctor` shows the state of every pipe."
    return SetupError(f"The MPS pipe {printable(path)} cannot be used: {fault}.\n{cure}")
