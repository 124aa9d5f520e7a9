"""Which hints reach the scheduler."""

import socket
from contextlib import closing
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from jupyter_gpushare.broker import service
from jupyter_gpushare.broker.kernels.dispatcher import Dispatcher
from jupyter_gpushare.broker.kernels.hints import SECONDS_BETWEEN_HINTS
from jupyter_gpushare.broker.transport.connection import Connection
from jupyter_gpushare.model.protocol import messages as wire
from tests.broker.rig import KERNEL, Rig


@pytest.fixture
def rig(tmp_path, monkeypatch):
    with closing(Rig(tmp_path, monkeypatch)) as rig:
        rig.hinted, rig.now = [], service.time.monotonic()
        monkeypatch.setattr(Dispatcher, "hint", lambda _, member: rig.hinted.append(member.id))
        monkeypatch.setattr(service, "time", SimpleNamespace(monotonic=lambda: rig.now))
        yield rig


def kernel(secret, **changes):
    return replace(KERNEL, id=wire.id_from(secret), secret=secret, **changes)


def send_hints(rig, user, *kernels):
    """Returns once they are handled. None of them is answered, and none costs the connection."""
    client = rig.client(user).send(*map(wire.Hint, kernels), wire.GetStatus())
    assert isinstance(client.reply(), wire.StatusReply)


def test_only_a_kernels_own_user_can_hint_at_it(rig):
    theirs, own = kernel("theirs", jupyter_kernel="claimed"), kernel("own", jupyter_kernel="claimed")
    rig.client("two").send(wire.Declare(theirs, False, None))
    rig.session(own)
    send_hints(rig, "three", own.id, "claimed", "unknown")
    send_hints(rig, "one", theirs.id)
    assert rig.hinted == []
    send_hints(rig, "one", "claimed")
    assert rig.hinted == [own.id]


def test_a_hint_counts_though_its_sender_left_before_it_was_identified(rig):
    rig.session()
    sender, accepted = socket.socketpair()
    with sender:
        sender.sendall(wire.encode(wire.Hello("one")) + wire.encode(wire.Hint(KERNEL.id)))
    rig.loop.run_until_complete(
        rig.loop.connect_accepted_socket(lambda: Connection(rig.service, rig.site, rig.rate_limits), accepted)
    )
    rig.turn(until=lambda: rig.hinted)
    assert rig.hinted == [KERNEL.id]


def test_a_job_that_outlived_a_restart_does_not_get_the_kernels_hints(rig):
    job, restarted = kernel("job", jupyter_kernel="same"), kernel("restarted", jupyter_kernel="same")
    rig.gate(job)
    rig.session(restarted)
    send_hints(rig, "one", "same")
    assert rig.hinted == [restarted.id]


def test_a_flood_on_many_connections_is_limited_and_a_whole_class_gets_through(rig):
    kernels = [kernel(f"student {number}") for number in range(50)]
    for each in kernels:
        rig.session(each)
    ids = [each.id for each in kernels]
    for _ in range(5):
        send_hints(rig, "one", *[ids[0]] * 100)
    assert rig.hinted == ids[:1]
    send_hints(rig, "one", *ids)
    assert rig.hinted == ids
    rig.now += SECONDS_BETWEEN_HINTS
    send_hints(rig, "one", *ids)
    assert rig.hinted == ids * 2
