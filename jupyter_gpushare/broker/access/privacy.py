"""Others see a user's name and usage, but not their notebooks or commands."""

from msgspec.structs import replace

from jupyter_gpushare.model.status.snapshot import GpuProcess, KernelStatus, Status

ANOTHERS_REASON = "waiting for its turn"


class RedactedStatus:
    """One status as each user may see it. What is hidden is worked out once."""

    def __init__(self, status: Status) -> None:
        self._status = status
        self._hidden: list[KernelStatus] | None = None

    def seen_by(self, user: str | None) -> Status:
        """None stands for an administrator."""
        status = self._status
        if user is None:
            return status
        if self._hidden is None:
            self._hidden = [
                replace(
                    row,
                    notebook=None,
                    jupyter_kernel=None,
                    decision=None,
                    mps_pipe=row.mps_pipe and "private",
                )
                for row in status.kernels
            ]
        own = {row.id for row in status.kernels if row.user == user}
        return replace(
            status,
            gpus=tuple(
                replace(gpu, outsiders=tuple(_process(p, user) for p in gpu.outsiders)) for gpu in status.gpus
            ),
            kernels=tuple(
                row if row.id in own else hidden
                for row, hidden in zip(status.kernels, self._hidden, strict=True)
            ),
            # A reason names its own user's notebooks.
            queue=tuple(e if e.kernel in own else replace(e, reason=ANOTHERS_REASON) for e in status.queue),
        )


def _process(process: GpuProcess, user: str) -> GpuProcess:
    return process if process.user == user or process.is_mps_server else replace(process, name=None)
