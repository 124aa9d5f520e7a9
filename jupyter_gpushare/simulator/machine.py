"""Sets up a simulated machine, the environment in which programs find it, and its faults."""

import os
import re
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from jupyter_gpushare.model.errors import SetupError, UsageError
from jupyter_gpushare.model.values.sizes import format_size
from jupyter_gpushare.simulator.mps import administration
from jupyter_gpushare.simulator.mps.paths import CONTROL_PROGRAM, ROOT_VARIABLE, register_folder
from jupyter_gpushare.simulator.mps.wire import Stage
from jupyter_gpushare.simulator.releases import cuda_version_of
from jupyter_gpushare.simulator.state_file import (
    BUILT_LIBRARIES,
    MACHINE_VARIABLE,
    MAX_FAILURES,
    Corruption,
    Description,
    Failure,
    Readings,
    StateFile,
)
from jupyter_gpushare.simulator.state_file import MAX_GPUS as MAX_GPUS

POD_VARIABLE = "JUPYTER_GPUSHARE_SIMULATED_POD_GPU"
USER_VARIABLE = "JUPYTER_GPUSHARE_SIMULATED_USER"
DEFAULT_MEMORY = 16 << 30
SMALLEST_MEMORY = 128 << 20
LARGEST_MEMORY = 1 << 40
CONTEXT_MEMORY = 64 << 20
OUT_OF_MEMORY = 2
BEYOND_EVERY_PID = 1 << 22

# One byte for each thread that a card can run at once.
_STACK_STEP = 128 << 10
_LIBRARIES = {"libcuda.so.1": "cuda.so", "libcuda.so": "cuda.so", "libnvidia-ml.so.1": "nvml.so"}
_HOST_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_MPS_", POD_VARIABLE)


class SimulatedMachine:
    """GPUs that are shared by every process that runs in this machine's `environment`.

    `memory` is each GPU's, in bytes. `cuda_order` lists NVML's numbers in CUDA's default order, so
    `[1, 0]` makes GPU 1 the first CUDA device. `exclusive` puts every card in exclusive-process mode.
    `stack` is how much of a context's 64 MiB goes when its stack limit is set to 0.
    The machine lives in `folder`, and needs no clean-up but the folder's removal. Do not stage faults from a
    process that uses these GPUs: closing the machine's file drops the locks that show it to be alive.
    """

    def __init__(
        self,
        folder: Path,
        gpus: int = 1,
        memory: int = DEFAULT_MEMORY,
        *,
        cuda_order: Sequence[int] | None = None,
        exclusive: bool = False,
        driver: str = "580.00",
        capability: tuple[int, int] = (8, 0),
        stack: int = 0,
    ) -> None:
        _check_hardware(gpus, memory, cuda_order)
        _check_capability(capability)
        if not isinstance(stack, int) or not 0 <= stack < CONTEXT_MEMORY or stack % _STACK_STEP:
            raise UsageError(
                f"A context cannot have {stack!r} bytes of stack. "
                f"Ask for a multiple of {format_size(_STACK_STEP)} below {format_size(CONTEXT_MEMORY)}."
            )
        cuda_version = cuda_version_of(driver)
        self._folder = folder.absolute()
        self._state = StateFile(self._folder / "machine")
        self._libraries, self._programs = self._folder / "lib", self._folder / "bin"
        if set(str(self._folder)) & set(":;"):
            raise UsageError(f"{folder} cannot go on the library path. Use a folder without ':' or ';'.")
        if not all((BUILT_LIBRARIES / built).is_file() for built in _LIBRARIES.values()):
            raise SetupError("The simulator is not built. Reinstall jupyter-gpushare with a C compiler.")

        self.uuids = [f"GPU-{uuid.uuid4()}" for _ in range(gpus)]
        order = list(range(gpus) if cuda_order is None else cuda_order)
        try:
            self._link_libraries()
            administration.install_control_program(self._programs / CONTROL_PROGRAM)
            self._state.create(
                Description(memory, order, self.uuids, driver, cuda_version, capability, exclusive, stack)
            )
        except OSError as error:
            raise SetupError(f"The simulator cannot use {folder}: {error.strerror}. Use another.") from error

    def environment(
        self, base: Mapping[str, str], *, pod_gpu: int | None = None, control_program: bool = True
    ) -> dict[str, str]:
        """`base`, with these GPUs in place of the host's.

        With `pod_gpu` only that card is there, as number 0.
        """
        result = {name: value for name, value in base.items() if not name.startswith(_HOST_GPU_VARIABLES)}
        libraries = filter(None, [str(self._libraries), base.get("LD_LIBRARY_PATH")])
        programs = [part for part in os.get_exec_path(base) if part != str(self._programs)]
        if control_program:
            programs.insert(0, str(self._programs))
        if pod_gpu is not None:
            result[POD_VARIABLE] = str(self._checked(pod_gpu))
        return result | {
            "LD_LIBRARY_PATH": os.pathsep.join(libraries),
            "PATH": os.pathsep.join(programs),
            MACHINE_VARIABLE: str(self._state.path),
            ROOT_VARIABLE: str(self._folder),
        }

    def admit_all_users(self) -> None:
        """Lets other Unix users run on these GPUs, if they can enter the folder and read this package."""
        self._state.path.chmod(0o666)
        for folder in (self._libraries, self._programs):
            folder.chmod(0o755)
        for folder in (register_folder(self._folder), self._folder / "tmp"):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o1777)

    def start_mps(self, pipe: Path, gpus: Sequence[int] | None = None) -> int:
        """Starts a daemon as an administrator would, for these GPUs or for all, and returns its PID."""
        environment = self.environment(os.environ)
        if gpus is not None:
            environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(str(self._checked(gpu)) for gpu in gpus)
        return administration.start_daemon(pipe.absolute(), environment)

    def stage_mps(self, pipe: Path, state: Stage) -> None:
        """Makes the daemon behind `pipe` misbehave, until it is staged as `healthy`."""
        administration.stage_daemon(pipe, state)

    def stop_mps_daemons(self) -> None:
        """Kills this machine's daemons and servers, whoever started them, and waits for their end."""
        administration.stop_daemons(self._folder)

    def break_nvml(self) -> None:
        """From now on NVML refuses to start, as after a driver upgrade without a reboot. CUDA works."""
        self._state.break_nvml()

    def lose_gpu(self, index: int) -> None:
        """The card falls off the bus."""
        self._state.lose_gpu(self._checked(index))

    def corrupt_products(self, index: int, only_when_contended: bool = False) -> None:
        """On this card, `checked_product` gets one element wrong."""
        when = Corruption.WHEN_CONTENDED if only_when_contended else Corruption.ALWAYS
        self._state.corrupt_products(self._checked(index), when)

    def hide_readings(
        self,
        index: int,
        *,
        process_memory: bool = False,
        utilization: bool = False,
        memory_totals: bool = False,
    ) -> None:
        """NVML cannot give these readings of this card, and gives all the others."""
        hidden = (
            Readings.PROCESS_MEMORY * process_memory
            | Readings.UTILIZATION * utilization
            | Readings.MEMORY_TOTALS * memory_totals
        )
        self._state.hide_readings(self._checked(index), hidden)

    def enable_mig(self, index: int) -> None:
        """NVML says that this card is in MIG mode, and cannot give its utilisation. CUDA is as before."""
        self._state.enable_mig(self._checked(index))

    def shift_pids(self, offset: int = BEYOND_EVERY_PID) -> None:
        """NVML adds this to every PID, as if from another namespace. By default they match no process."""
        if abs(offset) > BEYOND_EVERY_PID:
            raise UsageError(f"PIDs cannot be shifted by {offset}. Stay within {BEYOND_EVERY_PID}.")
        self._state.shift_pids(offset)

    def fail_calls(
        self, name: str, after: int = 0, times: int = 1, code: int = OUT_OF_MEMORY, pid: int | None = None
    ) -> None:
        """Lets `after` more calls of a driver entry point through, then fails `times` of them with `code`.

        `name` has no suffix such as `_v2`. The calls of all processes count together, unless `pid` names
        one. This replaces what was staged for that name before, so `times=0` calls it off.
        """
        _check_entry_point(name)
        if after < 0 or times < 0 or code <= 0:
            raise UsageError("`after` and `times` cannot be negative, and `code` must be above 0.")
        if not self._state.stage_failure(Failure(name, after, times, code, pid or 0)):
            raise UsageError(f"Failures can be staged for {MAX_FAILURES} entry points. Use another machine.")

    def _checked(self, index: int) -> int:
        if not isinstance(index, int) or not 0 <= index < len(self.uuids):
            raise UsageError(f"There is no simulated GPU {index!r}: this machine has {len(self.uuids)}.")
        return index

    def _link_libraries(self) -> None:
        self._libraries.mkdir(parents=True, exist_ok=True)
        for name, built in _LIBRARIES.items():
            (self._libraries / name).unlink(missing_ok=True)
            (self._libraries / name).symlink_to(BUILT_LIBRARIES / built)


def _check_entry_point(name: str) -> None:
    """A misspelt name would stage nothing, and a test would pass for the wrong reason."""
    # Loading the driver to ask it would bind this process to it, so its symbol table is searched.
    symbols = (BUILT_LIBRARIES / "cuda.so").read_bytes()
    if not re.fullmatch(r"cu[A-Z][A-Za-z0-9]+", name) or not re.search(name.encode() + b"[_\0]", symbols):
        raise UsageError(f"The simulated driver has no entry point {name!r}. Name one like 'cuMemAlloc'.")


def _check_capability(capability: tuple[int, int]) -> None:
    match capability:
        case (int(major), int(minor)) if 0 < major < 100 and 0 <= minor < 10:
            return
    raise UsageError(f"{capability!r} is not a compute capability. Give a pair such as (8, 6).")


def _check_hardware(gpus: int, memory: int, cuda_order: Sequence[int] | None) -> None:
    if not isinstance(gpus, int) or not 0 <= gpus <= MAX_GPUS:
        raise UsageError(f"The simulator cannot have {gpus!r} GPUs. Ask for 0 to {MAX_GPUS}.")
    if not isinstance(memory, int) or not SMALLEST_MEMORY <= memory <= LARGEST_MEMORY:
        raise UsageError(
            f"A simulated GPU cannot have {memory!r} bytes of memory. "
            f"Ask for {format_size(SMALLEST_MEMORY)} to {format_size(LARGEST_MEMORY)}."
        )
    if cuda_order is not None and sorted(cuda_order) != list(range(gpus)):
        raise UsageError(f"{list(cuda_order)} is not an order of {gpus} GPUs. List each number once, from 0.")
