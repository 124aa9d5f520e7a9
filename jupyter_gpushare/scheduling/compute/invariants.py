"""What must hold of who runs after every event."""

from jupyter_gpushare.scheduling.kernels import Kernels


def check(everyone: Kernels) -> None:
    # A resting kernel has neither a cell nor a claim.
    kernels = [kernel for kernel in everyone.active.values() if not kernel.info.observed]
    holders = [kernel for kernel in kernels if kernel.holds_slot]
    claimants = [kernel for kernel in kernels if kernel.compute.claim]
    measurers = {kernel.user for kernel in holders if kernel.is_measuring}
    for gpu in {gpu for kernel in (*holders, *claimants) for gpu in kernel.reach}:
        running = [kernel for kernel in holders if gpu in kernel.info.gpus]
        granted = [kernel for kernel in claimants if kernel.compute.granted and gpu in kernel.compute.claim]
        if any(kernel.is_exclusive for kernel in running):
            assert all(k.is_exclusive for k in granted), f"{gpu} is granted during an exclusive cell"
        is_a_pair = len(granted) == 2 and granted[0].compute.partner is granted[1]
        is_measured = all(kernel.user in measurers for kernel in granted)
        assert len(granted) <= 1 or is_a_pair or is_measured, f"{gpu} is granted twice"
    for owner in (kernel for kernel in holders if kernel.is_exclusive):
        for other in everyone.near(owner.info.gpus):
            is_held = other.compute.orders is not None and other.compute.orders.hold
            assert is_held or other.is_exclusive or other.info.observed, f"{other.id} is not held"
    if claimants:
        assert any(kernel.compute.granted or kernel.is_alone_on_gpu for kernel in kernels), "everyone is held"
    owners = [kernel for kernel in holders if kernel.is_alone_on_gpu]
    assert not owners or claimants or any(k.compute.orders and not k.compute.orders.hold for k in owners), (
        "every owner is held"
    )
