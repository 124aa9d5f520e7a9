"""What must hold of memory after every event."""

from jupyter_gpushare.scheduling.kernels import Kernels


def check(everyone: Kernels) -> None:
    for kernel in everyone.by_id.values():
        memory, demand = kernel.memory, kernel.memory.holdings.demand
        assert (memory.need and memory.need.demand) == demand, f"the wait of {kernel.id} is lost, or made up"
        assert memory.leaving_since is not None or not memory.bytes_leaving, f"{kernel.id} keeps host RAM"
        assert not memory.promise or kernel.holds_slot, f"a promise to {kernel.id} has outlived its cell"
        if memory.need or memory.cell_need or memory.leaving_since is not None:
            assert kernel.id in everyone.active, f"{kernel.id} rests, and would be overlooked"
