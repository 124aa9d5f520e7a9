"""Takes in what a kernel declares of itself and its cell, as far as that may be believed."""

from msgspec.structs import replace

from jupyter_gpushare.model.protocol.messages import CellRequest
from jupyter_gpushare.scheduling import limits
from jupyter_gpushare.scheduling.cards import Cards
from jupyter_gpushare.scheduling.crowd import Crowd
from jupyter_gpushare.scheduling.events import Config, KernelDeclared
from jupyter_gpushare.scheduling.harmony import Pairing
from jupyter_gpushare.scheduling.state import Kernel, Tally
from jupyter_gpushare.scheduling.waits import Cell


class Declarations:
    def __init__(self, config: Config, cards: Cards, crowd: Crowd, harmony: Pairing) -> None:
        self._config, self._cards, self._crowd, self._pairing = config, cards, crowd, harmony

    def take(self, event: KernelDeclared, now: float) -> None:
        if event.info.id not in self._crowd.kernels:
            self._crowd.add(Kernel(event.info, event.user, active_at=now, used_gpu_at=now, busy_since=now))
        kernel = self._crowd.rouse(event.info.id, now)
        if kernel.executing != event.executing:
            kernel.note_gpu_use(now)
        if event.executing and not kernel.executing:
            self._pairing.end_cell(kernel, now)
            kernel.code, kernel.expected = event.code, event.expected
            kernel.tally = Tally(kernel.held_memory, kernel.held_memory)
        moved = kernel.info.gpus != event.info.gpus
        kernel.info, kernel.executing = limits.within(event.info, event.terms), event.executing
        kernel.terms, kernel.forbidden = event.terms, limits.forbidden_gpus(event.terms, self._cards)
        # An earlier broker may have had other terms.
        kernel.memory_limits.add(None if now < self._cards.opens_at else event.terms.memory)
        kernel.update_reach()
        kernel.cell = self._cell(kernel, event.cell, moved, now) if event.cell else None
        self._pairing.end_cell_if_over(kernel, now)

    def _cell(self, kernel: Kernel, request: CellRequest, moved: bool, now: float) -> Cell:
        # Only an earlier broker can have admitted it, or have kept it waiting.
        is_believed = not self._config.serves_several_users or now < self._cards.opens_at
        cell = kernel.cell
        if cell is None or cell.request.serial != request.serial:
            cell = Cell(
                request if is_believed else replace(request, waited=0), now, "waiting", kernel.is_long
            )
        if request.admitted and cell.phase != "running":
            # It is running, whoever allowed it.
            cell.phase, cell.phase_since, cell.need = "running", now, None
            cell.has_lapsed = cell.request.exclusive and (
                not is_believed or bool(limits.cell_refusal(cell.request, kernel))
            )
            cell.memory = cell.request.memory if is_believed else None
        elif moved and self._config.serves_several_users and cell.phase == "running":
            cell.has_lapsed, cell.memory = cell.request.exclusive, None
        elif moved and cell.phase == "clearing":
            cell.phase = "waiting"
        cell.has_lapsed |= cell.phase == "running" and cell.request.exclusive and kernel.info.observed
        if cell.request.companions != request.companions:
            cell.request = replace(cell.request, companions=request.companions)
        return cell
