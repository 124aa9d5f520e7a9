"""A notebook's choice of GPU, and the site's default, as a kernel starts."""

import json
import os

import pytest
from nbformat.v4 import new_notebook

from jupyter_gpushare.kernel.preset import saved_choice
from jupyter_gpushare.model.config.choice import parse_choice
from jupyter_gpushare.model.errors import UsageError
from tests.cli.commands import output
from tests.kernel.frontend import VISIBLE_UUIDS

CHOICE = {"version": 1, "gpu": "1", "priority": "high"}
OUR_VARIABLES = "[name for name in __import__('os').environ if name.endswith(('_ATTACH', '_CHOICES'))]"


def choose(server, kernel, choice):
    return server.ask("PUT", f"gpushare/api/choices/{kernel}", json.dumps(choice).encode())


def test_a_saved_choice_comes_before_the_first_cell_and_a_sent_one_before_that(server):
    server.write_notebook("saved.ipynb", "pass", gpushare=CHOICE)
    kernel = server.kernel("saved.ipynb")
    first = kernel.run(VISIBLE_UUIDS)
    assert (first.result, first.stream) == (str([server.site.machine.uuids[1]]), "")
    assert kernel.row["priority"] == "high"
    assert kernel.evaluate(OUR_VARIABLES) == []

    assert choose(server, kernel.jupyter_id, {"version": 1, "gpu": "0"}).code == 204
    for body, text in [({"version": 1, "gpu": "first"}, "names no GPU"), ([], "cannot be read")]:
        reply = choose(server, kernel.jupyter_id, body)
        assert (reply.code, text in reply.json["message"]) == (400, True)
    assert choose(server, "unknown", CHOICE).code == 404
    kernel.restart()
    assert kernel.evaluate(VISIBLE_UUIDS) == [server.site.machine.uuids[0]]

    assert choose(server, kernel.jupyter_id, None).code == 204
    kernel.restart()
    assert kernel.evaluate(VISIBLE_UUIDS) == server.site.machine.uuids


def test_a_refused_choice_is_shown_once_and_the_site_default_steps_in(site):
    notebook = site.work / "far.ipynb"
    notebook.write_text(json.dumps(new_notebook(metadata={"gpushare": CHOICE | {"gpu": "7"}})))
    output(site.command("enable", "--user"))
    served = {"JPY_SESSION_NAME": str(notebook), "JUPYTER_GPUSHARE_CHOICES": str(site.work)}
    refused = site.bare_kernel(**served, JUPYTER_GPUSHARE_ATTACH="--priority low")
    plain = site.bare_kernel(JUPYTER_GPUSHARE_ATTACH="")
    mistaken = site.bare_kernel(JUPYTER_GPUSHARE_ATTACH="--priority top")

    said = []
    for kernel in (refused, plain, mistaken):
        first = kernel.run("import os\nos.getpid()")
        kernel.pid = int(first.result)
        said.append(first.stream)
        assert kernel.run("pass").stream == ""
    assert all(text in said[0] for text in ("choice of GPU was not applied", "7", "site's defaults"))
    assert said[1] == ""
    assert "JUPYTER_GPUSHARE_ATTACH asks. 'top' is not a priority" in said[2]
    assert [site.row(each).get("priority") for each in (refused, plain, mistaken)] == ["low", "normal", None]

    assert refused.evaluate(OUR_VARIABLES) == []
    refused.run("%gpushare attach --priority high")
    assert site.row(refused)["priority"] == "high"


@pytest.mark.parametrize(
    ("choice", "complaint"),
    [
        ("high", "cannot be read"),
        ({"gpu": "0"}, "version"),
        ({"version": 2, "gpu": {}}, "format 2"),
        (CHOICE | {"priorty": "low"}, "priorty"),
        (CHOICE | {"gpu": "0; import os"}, "names no GPU"),
        (CHOICE | {"mps": "/tmp/pipe"}, "mps"),
        (CHOICE | {"memory": "8"}, "ambiguous"),
        (CHOICE | {"compute": 25}, "MPS"),
    ],
)
def test_a_choice_is_not_trusted(choice, complaint):
    with pytest.raises(UsageError, match=complaint):
        parse_choice(json.dumps(choice))


@pytest.mark.parametrize("indent", [None, 1, 2])
def test_only_the_notebooks_own_metadata_counts_in_any_layout(tmp_path, indent):
    cell = {"metadata": {"gpushare": "the cell's"}, "source": '\n "metadata": {"gpushare": 1}'}
    widgets = {"metadata": {"gpushare": "a widget's"}, "state": "x" * 1_000_000}
    file = tmp_path / "some.ipynb"
    for ours in ({"gpushare": CHOICE}, {}):
        file.write_text(
            json.dumps({"cells": [cell], "metadata": {**ours, "widgets": widgets}}, indent=indent)
        )
        assert json.loads(saved_choice(str(file)) or "null") == ours.get("gpushare")


def test_what_is_no_notebook_has_no_choice(tmp_path):
    (tmp_path / "cut.ipynb").write_text('{"metadata": {"gpushare": {"ver')
    (tmp_path / "list.ipynb").write_text('["gpushare"]')
    os.mkfifo(tmp_path / "pipe.ipynb")
    assert {saved_choice(str(tmp_path / f"{name}.ipynb")) for name in ("cut", "list", "pipe", "gone")} == {
        None
    }
