"""Takes in the cell that a kernel declares, as far as that may be believed."""

from msgspec.structs import replace

from jupyter_gpushare.model.protocol.messages import CellRequest
from jupyter_gpushare.scheduling import limits
from jupyter_gpushare.scheduling.kernel import Kernel
from jupyter_gpushare.scheduling.queue.state import Cell


def take(
    kernel: Kernel, request: CellRequest | None, moved: bool, is_shared: bool, is_recovering: bool, now: float
) -> None:
    """`moved`: the kernel has other GPUs than before. `is_shared`: the broker serves several users."""
    if request is None:
        kernel.queue.cell = None
        return
    # Only an earlier broker can have admitted it, or have kept it waiting.
    is_believed = not is_shared or is_recovering
    cell = kernel.cell
    if cell is None or cell.request.serial != request.serial:
        believed = request if is_believed else replace(request, waited=0)
        cell = kernel.queue.cell = Cell(believed, now, "waiting", kernel.compute.is_long)
    if request.admitted and cell.phase != "running":
        # It is running, whoever allowed it.
        cell.phase, cell.phase_since, cell.room_wanted = "running", now, None
        cell.has_lapsed = cell.request.exclusive and (
            not is_believed or bool(limits.cell_refusal(cell.request, kernel))
        )
        cell.size = cell.request.memory if is_believed else None
    elif moved and is_shared and cell.phase == "running":
        cell.has_lapsed, cell.size = cell.request.exclusive, None
    elif moved and cell.phase == "clearing":
        cell.phase = "waiting"
    cell.has_lapsed |= cell.phase == "running" and cell.request.exclusive and kernel.info.observed
    if cell.request.companions != request.companions:
        cell.request = replace(cell.request, companions=request.companions)
