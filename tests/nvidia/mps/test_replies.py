"""The parser, and the control class around it, against replies recorded from the real program."""

import json
import sys
from pathlib import Path

import pytest

from jupyter_gpushare.model.errors import MpsError
from jupyter_gpushare.nvidia.mps import replies
from jupyter_gpushare.nvidia.mps.control import PROGRAM, Control

RECORDING = Path(__file__).with_name("replies.json")
REPLIES = json.loads(RECORDING.read_text())["replies"]
PLAYER = """#!{python}
import json, sys
reply = json.load(open({recording!r}))["replies"][{situation!r} + ": " + sys.stdin.read().strip()]
sys.stdout.write(reply["stdout"])
sys.stderr.write(reply["stderr"])
sys.exit(reply["status"])
"""


@pytest.mark.parametrize(
    ("parse", "recorded", "value"),
    [
        (replies.parse_pids, "no server: get_server_list", []),
        (replies.parse_pids, "no server: get_client_list 1", []),
        (replies.parse_pids, "two clients: get_server_list", [1786]),
        (replies.parse_pids, "two clients: get_client_list 1786", [1784, 1795]),
        (replies.parse_pids, "clients gone: get_client_list 1786", []),
        (replies.parse_is_faulted, "two clients: get_server_status 1786", False),
        (replies.parse_is_faulted, "no server: get_server_status 1", None),
        (replies.parse_is_faulted, "no server: nonsense", None),
        (replies.parse_terminated, "idle client: terminate_client 1786 1795", True),
        (replies.parse_terminated, "two clients: terminate_client 1786 1", False),
        (replies.parse_terminated, "no server: nonsense", False),
    ],
)
def test_recorded_replies(parse, recorded, value):
    assert parse(REPLIES[recorded]["stdout"]) == value


@pytest.mark.parametrize("recorded", ["no server: nonsense", "two clients: ps"])
def test_a_reply_of_another_kind_is_not_taken_for_a_list(recorded):
    assert REPLIES[recorded]["status"] == 0
    with pytest.raises(MpsError, match="another protocol"):
        replies.parse_pids(REPLIES[recorded]["stdout"])


@pytest.fixture
def play(tmp_path, monkeypatch):
    def play(situation):
        program = tmp_path / PROGRAM
        program.write_text(
            PLAYER.format(python=sys.executable, recording=str(RECORDING), situation=situation)
        )
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        return Control(tmp_path, seconds=30)

    return play


def test_servers_and_their_clients(play):
    assert play("two clients").clients_by_server() == {1786: [1784, 1795]}
    assert play("no server").clients_by_server() == {}
    with pytest.raises(MpsError, match="Cannot find MPS control daemon"):
        play("no daemon").clients_by_server()
