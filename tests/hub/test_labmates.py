"""A lab with no administrator: three unprivileged accounts. Making them needs root."""

from tests.cli.commands import failure, output
from tests.hub.host import hold_the_gpu
from tests.site import START_CUDA, eventually


def test_one_labmate_hosts_a_broker_and_two_join_it(host):
    users = hosting, *joining = [host.account(f"labmate{number}") for number in (1, 2, 3)]
    kernels = [host.kernel(user, JPY_SESSION_NAME=f"paper-of-{user}.ipynb") for user in users]
    assert "hosts no broker" in failure(host.command(joining[0], "join", hosting))
    output(host.command(hosting, "broker", "--shared", "--detach"))
    assert host.status(joining[1])["broker"] is None, "nobody uses it who has not opted in"
    for user in users:
        assert hosting in output(host.command(user, "join", hosting))
    attach = f"%load_ext jupyter_gpushare\n%gpushare attach --gpu 0\n{START_CUDA}"
    for kernel, cell in [(kernel, kernel.submit(attach)) for kernel in kernels]:
        kernel.succeeded(cell)

    status = host.status(joining[0])
    rows = {row["user"]: row for row in status["kernels"]}
    assert (status["broker"]["kind"], sorted(rows)) == ("shared", users)
    assert [user for user in users if rows[user]["notebook"]] == [joining[0]]

    holding = hold_the_gpu(kernels[2])
    eventually(lambda: any(row["state"] == "running" for row in host.status(hosting)["kernels"]))
    act = (
        f"from jupyter_gpushare.client.actions import act\nact({rows[joining[1]]['id']!r}, 'priority', 'low')"
    )
    assert "is not yours" in kernels[1].wait(kernels[1].submit(act)).traceback[0]
    waiting = [kernel.submit("%%gpushare\ngpu.spin(0.001); gpu.synchronize()") for kernel in kernels[:2]]
    eventually(lambda: len(host.status(hosting)["queue"]) == 2)
    (host.home(joining[1]) / "go").touch()
    for kernel, cell in zip(kernels, [*waiting, holding], strict=True):
        kernel.succeeded(cell)

    output(host.command(joining[0], "join", "--leave"))
    assert host.status(joining[0])["broker"] is None
