"""Which hints reach the scheduler. The others are dropped in silence, since nobody waits for an answer."""

from collections.abc import Mapping

from jupyter_gpushare.broker.kernels.members import Member

# For each kernel, so that a user's limit grows with their kernels, and not with their connections.
SECONDS_BETWEEN_HINTS = 0.5


def accept_hint(members: Mapping[str, Member], kernel: str, user: str, now: float) -> Member | None:
    """The member that it is for, if that is this user's and has not just had one."""
    member = members.get(kernel) or _by_jupyter_id(members, kernel, user)
    if member is None or member.identity.name != user or now < member.hinted_at + SECONDS_BETWEEN_HINTS:
        return None
    member.hinted_at = now
    return member


def _by_jupyter_id(members: Mapping[str, Member], kernel: str, user: str) -> Member | None:
    """Anyone can claim any Jupyter ID, and a job that outlived a restart still has its kernel's."""
    for member in members.values():
        if member.declared.info.jupyter_kernel == kernel and member.identity.name == user and member.owner:
            return member
    return None
