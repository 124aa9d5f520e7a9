"""The driver's checkpoint of another process: all its GPU state goes to its own host memory, contexts too."""

import ctypes

from jupyter_gpushare.nvidia.driver import Driver, DriverError

LOCK_MILLISECONDS = 5000
_RUNNING, _LOCKED, _CHECKPOINTED = range(3)
_NOT_FOUND, _NOT_READY, _NOT_SUPPORTED = 500, 600, 801
_ARGUMENT_WORDS = 16
_CAUSES = {
    _NOT_FOUND: "deep parking needs driver 570 or later",
    _NOT_READY: "its GPU work did not end in time",
    _NOT_SUPPORTED: "the driver excludes MPS, MIG, managed memory and shared memory, and needs release 570",
}


class LeftLocked(Exception):
    """A checkpoint has failed, and so has letting the process run on."""


class Checkpointer:
    """While the process is locked, each of its driver calls blocks, and no signal frees it."""

    def __init__(self, pid: int) -> None:
        self._cuda, self._pid = Driver(), pid
        self._cuda.call("cuInit", 0)

    def save(self) -> None:
        """After `DriverError`, the process runs on."""
        self._step("Lock", LOCK_MILLISECONDS)
        try:
            self._step("Checkpoint")
        except DriverError:
            try:
                self.restore()
            except DriverError as error:
                raise LeftLocked from error
            raise

    def restore(self) -> None:
        """From whatever state it is in."""
        if self._state() == _CHECKPOINTED:
            self._step("Restore")
        if self._state() != _RUNNING:
            self._step("Unlock")

    def is_saved(self) -> bool:
        return self._state() == _CHECKPOINTED

    def _state(self) -> int:
        state = ctypes.c_int()
        self._call("GetState", ctypes.byref(state))
        return state.value

    def _step(self, name: str, first_word: int = 0) -> None:
        self._call(name, (ctypes.c_uint32 * _ARGUMENT_WORDS)(first_word))

    def _call(self, name: str, argument: object) -> None:
        try:
            self._cuda.call(f"cuCheckpointProcess{name}", self._pid, argument)
        except AttributeError:
            raise DriverError(f"the driver has no cuCheckpointProcess{name}", _NOT_FOUND) from None


def cause(error: DriverError) -> str:
    return _CAUSES.get(error.code, str(error))
