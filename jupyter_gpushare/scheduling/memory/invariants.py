"""What must hold of memory after every event."""

from jupyter_gpushare.scheduling.kernels import Kernels


def check(everyone: Kernels) -> None:
    for kernel in everyone.by_id.values():
        memory, need, leaving = kernel.memory, kernel.memory.need, kernel.memory.leaving
        assert (need and need.demand) == memory.holdings.demand, (
            f"the wait of {kernel.id} is lost, or made up"
        )
        assert not memory.promise or kernel.holds_slot, f"a promise to {kernel.id} has outlived its cell"
        if need or memory.cell_need or leaving or memory.hint_wake_since is not None:
            assert kernel.id in everyone.active, f"{kernel.id} rests, and would be overlooked"
        if need:
            assert need.reply != "refused" or need.kind != "wake", f"the wake of {kernel.id} was refused"
            assert not (need.is_hinted and need.why), f"{kernel.id} is shown as waiting for a mere hint"
        if leaving:
            assert not (leaving.is_paused and leaving.is_awaited), f"someone waits for the paused {kernel.id}"
