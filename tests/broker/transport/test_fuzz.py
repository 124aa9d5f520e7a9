"""Well-formed messages with odd values, in odd orders, to a real broker."""

import socket

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from jupyter_gpushare.client.calls import call
from jupyter_gpushare.client.discovery import find_broker
from jupyter_gpushare.model.host.paths import SYSTEM_VARIABLE
from jupyter_gpushare.model.protocol import messages as wire
from jupyter_gpushare.model.values.priority import PRIORITIES
from jupyter_gpushare.model.values.sizes import Size
from tests.site import GPUSHARE, eventually

EXAMPLES = 15


def one_of(*values):
    return st.sampled_from(values)


def requests(cards):
    secrets, flags = one_of("a", "a", "b"), st.booleans()
    ids, names = secrets.map(wire.id_from), one_of(None, "", "a/", "\0\x1b\n'%s{}", "\U0001f600" * 1024)
    gpus = one_of((), cards[:1], cards[:1], cards, cards[:1] * 2, ("GPU-",), ("GPU-" + "f" * 32, cards[1]))
    sizes = one_of(None, None, Size(1e-300), Size(1 << 30), Size(1e30), Size(1e30, True), Size(60, True))
    numbers, classes = one_of(0, 1, 2, -1, 1 << 63, 1 << 80), one_of(*PRIORITIES)
    manners = dict.fromkeys(["gated", "observed", "parks", "standby"], flags)
    kernels = secrets.flatmap(
        lambda secret: st.builds(
            wire.KernelInfo,
            st.just(wire.id_from(secret)),
            gpus,
            classes,
            secret=st.just(secret),
            notebook=names,
            mps_pipe=names,
            memory_cap=sizes,
            **manners,
        )
    )
    cells = st.builds(
        wire.CellRequest, numbers, classes, flags, sizes, one_of(0, 1e9), flags, flags, st.tuples(ids)
    )
    declarations = st.builds(wire.Declare, kernels, flags, st.none() | cells, one_of(None, "code"))
    actions = one_of("priority", "park", "deep park", "wake", "cancel")
    held = gpus.flatmap(lambda some: one_of(0, 1, 1 << 60).map(lambda size: dict.fromkeys(some, size)))
    times = one_of(0, 0.5, 1e11)
    rare = st.one_of(
        st.builds(wire.Detach, ids),
        st.builds(wire.Hint, ids),
        st.builds(wire.Decline, one_of("", "\n")),
        st.builds(wire.Drain, numbers, flags, names),
        st.builds(wire.GetHistory, one_of(1, 1000), ids, names),
        st.builds(wire.GetUsage, times, times, one_of("hour", "week", "all")),
        one_of(wire.GetStatus(), wire.Watch(), wire.GetActions(), wire.Hello("token")),
    )
    kinds = [
        declarations,
        declarations,
        st.builds(wire.Attach, kernels, gpus),
        st.builds(wire.Join, kernels),
        st.builds(wire.Checkpointed, ids, held, numbers),
        st.builds(wire.Act, ids, actions, st.none() | classes, flags, names),
        rare,
    ]
    return one_of(*kinds).flatmap(lambda kind: kind)


def test_no_sequence_of_messages_hurts_the_broker_or_a_bystander(make_site, capfd):
    site = make_site(gpus=2)
    site.runtime = site.folder / "system"
    site.start([*GPUSHARE, "broker", "--system"], **{SYSTEM_VARIABLE: str(site.runtime)})
    status = eventually(site.status)
    bystander = wire.KernelInfo(wire.id_from("bystander"), (), "normal", False, secret="bystander")
    # For None, the connection is ended.
    steps = st.tuples(st.integers(0, 4), st.none() | requests(tuple(gpu["uuid"] for gpu in status["gpus"])))

    @settings(max_examples=EXAMPLES, deadline=None, derandomize=True, phases=[Phase.generate], database=None)
    @given(st.lists(steps, min_size=20, max_size=30))
    def play(history):
        connections = {}
        for place, request in history:
            if place not in connections:
                connections[place] = find_broker(site.runtime)
            try:
                connections[place].sendall(wire.encode(request) if request else b"?\n", socket.MSG_NOSIGNAL)
            except OSError:
                connections.pop(place).close()
            # The round trip also keeps the steps in order.
            queued = wire.Declare(bystander, True, wire.CellRequest(1))
            assert call(find_broker(site.runtime), queued, wire.CellNews, 30).state == "admitted"
        assert call(find_broker(site.runtime), wire.GetStatus(), wire.StatusReply, 30).status.kernels
        for connection in connections.values():
            connection.close()
        assert "Traceback" not in (log := capfd.readouterr().err), log

    play()
