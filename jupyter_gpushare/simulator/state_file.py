"""The start of a machine's state file: all that comes before the cards in csrc/machine.h."""

import struct
from enum import IntEnum, IntFlag
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

MACHINE_VARIABLE = "JUPYTER_GPUSHARE_SIMULATOR"
MAX_GPUS = 16
MAX_FAILURES = 32
BUILT_LIBRARIES = Path(__file__).resolve().parent / "lib"

_MAGIC = b"gpusim03"
_UUID_BYTES = 16
_DESCRIPTION = struct.Struct(f"=8sqq{MAX_GPUS}s{_UUID_BYTES * MAX_GPUS}s16siiiiq")
_NVML_IS_BROKEN = _DESCRIPTION.size
_IS_LOST = _NVML_IS_BROKEN + 1
_CORRUPTION = _IS_LOST + MAX_GPUS
_END_OF_FAULTS = _CORRUPTION + MAX_GPUS
_ALIGNMENT = 8
_FAILURES = _END_OF_FAULTS + -_END_OF_FAULTS % _ALIGNMENT
_FAILURE = struct.Struct("=qqqii64s")
_FAILURE_TIMES = struct.Struct("=q")
_PID = struct.Struct("=i")
_PID_OFFSET = _FAILURES + MAX_FAILURES * _FAILURE.size
_HIDDEN_READINGS = _PID_OFFSET + _PID.size
_IS_MIG = _HIDDEN_READINGS + MAX_GPUS
_END_OF_NVML_VIEW = _IS_MIG + MAX_GPUS
FIRST_CARD = _END_OF_NVML_VIEW + -_END_OF_NVML_VIEW % _ALIGNMENT


class Description(NamedTuple):
    memory: int
    cuda_order: list[int]
    uuids: list[str]
    driver: str
    cuda_version: int
    capability: tuple[int, int]
    exclusive: bool
    stack: int


class Corruption(IntEnum):
    WHEN_CONTENDED = 1
    ALWAYS = 2


class Readings(IntFlag):
    PROCESS_MEMORY = 1
    UTILIZATION = 2
    MEMORY_TOTALS = 4


class Failure(NamedTuple):
    name: str
    after: int
    times: int
    code: int
    pid: int
    """0 for any process."""


class StateFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self, machine: Description) -> None:
        uuids = b"".join(UUID(text.removeprefix("GPU-")).bytes for text in machine.uuids)
        cards = len(machine.uuids), machine.memory, bytes(machine.cuda_order), uuids
        driver = machine.driver.encode(), machine.cuda_version
        # Processes of an earlier machine may have the old file mapped, and would die if it shrank.
        self.path.unlink(missing_ok=True)
        self.path.write_bytes(
            _DESCRIPTION.pack(_MAGIC, *cards, *driver, *machine.capability, machine.exclusive, machine.stack)
        )

    def read(self) -> Description | None:
        """None if the machine is gone."""
        try:
            with self.path.open("rb") as file:
                fields = _DESCRIPTION.unpack(file.read(_DESCRIPTION.size))
        except (OSError, struct.error):
            return None
        magic, gpus, memory, order, raw, driver, cuda_version, major, minor, exclusive, stack = fields
        if magic != _MAGIC:
            return None
        uuids = [f"GPU-{UUID(bytes=raw[gpu * _UUID_BYTES :][:_UUID_BYTES])}" for gpu in range(gpus)]
        release = driver.rstrip(b"\0").decode()
        return Description(
            memory, list(order[:gpus]), uuids, release, cuda_version, (major, minor), bool(exclusive), stack
        )

    def break_nvml(self) -> None:
        self._set(_NVML_IS_BROKEN, True)

    def lose_gpu(self, gpu: int) -> None:
        self._set(_IS_LOST + gpu, True)

    def corrupt_products(self, gpu: int, when: Corruption) -> None:
        self._set(_CORRUPTION + gpu, when)

    def hide_readings(self, gpu: int, readings: int) -> None:
        self._set(_HIDDEN_READINGS + gpu, readings)

    def enable_mig(self, gpu: int) -> None:
        self._set(_IS_MIG + gpu, True)

    def shift_pids(self, offset: int) -> None:
        self._write(_PID_OFFSET, _PID.pack(offset))

    def stage_failure(self, failure: Failure) -> bool:
        """Takes the place of one with the same name. False if the table is full."""
        name = failure.name.encode()
        for slot in range(MAX_FAILURES):
            offset = _FAILURES + slot * _FAILURE.size
            *_, present = _FAILURE.unpack(self._read(offset, _FAILURE.size))
            if present.rstrip(b"\0") in (b"", name):
                # Running processes ignore the slot until it has its `times`.
                self._write(offset, _FAILURE.pack(0, 0, failure.after, failure.code, failure.pid, name))
                self._write(offset, _FAILURE_TIMES.pack(failure.times))
                return True
        return False

    def _set(self, offset: int, value: int) -> None:
        self._write(offset, bytes([value]))

    def _read(self, offset: int, size: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(size).ljust(size, b"\0")

    def _write(self, offset: int, data: bytes) -> None:
        with self.path.open("r+b", buffering=0) as file:
            file.seek(offset)
            file.write(data)
