"""The rules that must hold after every event."""

from jupyter_gpushare.scheduling.crowd import Crowd
from jupyter_gpushare.scheduling.events import Config


def check(crowd: Crowd, config: Config) -> None:
    # A resting kernel has neither a cell nor a claim.
    kernels = [kernel for kernel in crowd.active.values() if not kernel.info.observed]
    holders = [kernel for kernel in kernels if kernel.holds_slot]
    claimants = [kernel for kernel in kernels if kernel.claim]
    measurers = {kernel.user for kernel in holders if kernel.is_measuring}
    for gpu in {gpu for kernel in (*holders, *claimants) for gpu in kernel.reach}:
        running = [kernel for kernel in holders if gpu in kernel.info.gpus]
        granted = [kernel for kernel in claimants if kernel.granted and gpu in kernel.claim]
        if any(kernel.is_exclusive for kernel in running):
            assert len(running) == 1, f"an exclusive cell shares {gpu}"
            assert all(k.is_exclusive for k in granted), f"{gpu} is granted during an exclusive cell"
        slots = sum(not (kernel.cell and kernel.cell.request.measuring) for kernel in running)
        assert slots <= config.slots_per_gpu, f"{gpu} has too many running cells"
        is_a_pair = len(granted) == 2 and granted[0].partner is granted[1]
        is_measured = all(kernel.user in measurers for kernel in granted)
        assert len(granted) <= 1 or is_a_pair or is_measured, f"{gpu} is granted twice"
    for owner in (kernel for kernel in holders if kernel.is_exclusive):
        for other in crowd.near(owner.info.gpus):
            is_held = other.orders is not None and other.orders.hold
            assert is_held or other.is_exclusive or other.info.observed, f"{other.id} is not held"
    if claimants:
        assert any(kernel.granted or kernel.is_alone_on_gpu for kernel in kernels), "everyone is held"
    owners = [kernel for kernel in holders if kernel.is_alone_on_gpu]
    assert not owners or claimants or any(k.orders and not k.orders.hold for k in owners), (
        "every owner is held"
    )
