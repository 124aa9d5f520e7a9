"""`jupyter gpushare usage`"""

import csv
import io
import json
import os
from datetime import datetime

import pytest

from jupyter_gpushare.cli.main import main
from jupyter_gpushare.hub.spreadsheet import as_csv
from jupyter_gpushare.model.status.records import UsageRow
from jupyter_gpushare.model.values.text import user_name
from tests.cli.commands import output
from tests.site import eventually

ME = user_name(os.geteuid())


def test_a_programs_use_is_reported_in_each_format(site, monkeypatch, capsys):
    def usage(*words):
        assert main(["usage", *words]) == 0
        return capsys.readouterr().out

    assert output(site.command("usage")) == "No usage is recorded in that time.\n"
    monkeypatch.setattr(os, "environ", site.env)
    site.script(
        "gpu.allocate(1 << 30)\nfor _ in range(50): gpu.spin(0.01)\ngpu.synchronize(); print()\ninput()"
    ).stdout.readline()

    def settled():
        rows = json.loads(usage("--json", "--period", "ALL"))["rows"]
        return rows and rows[0]["gpu_seconds"] > 0.4 and rows[0]["memory_gib_hours"] > 0 and rows

    [row] = eventually(settled)
    assert (row["user"], row["waited_seconds"]) == (ME, 0)
    assert datetime.fromisoformat(row["start"]).tzinfo
    [line] = csv.DictReader(io.StringIO(usage("--csv", "--period", "all", "--since", "2h", "--user", ME)))
    assert list(line) == list(row)
    assert float(line["gpu_seconds"]) >= row["gpu_seconds"]
    heading, first, *_ = usage("--since", "2020-01-01T00:00Z").splitlines()
    assert heading.split() == ["Day", "User", "GPU", "time", "GiB-hours", "Waited", "Yielded"]
    assert first.split()[:2] == [row["start"][:10], ME]
    assert "No usage is recorded in" in usage("--since", "1900-01-01", "--until", "1d")
    assert "Only administrators see other users'" in usage("--user", "student1")


@pytest.mark.parametrize(
    ("words", "text"),
    [
        (["--since", "yesterday"], "--since 'yesterday' is not a time"),
        (["--since", "30"], "--since '30' is not a time"),
        (["--until", "2026-02-30"], "--until '2026-02-30' is not a time"),
        (["--since", "1d", "--until", "2d"], "--since 1d is not before --until 2d"),
        (["--period", "year"], "invalid choice: 'year'"),
        (["--json", "--csv"], "not allowed with"),
    ],
)
def test_a_mistake_is_named(words, text, capsys):
    assert main(["usage", *words]) == 2
    assert text in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "written"),
    [
        *((name, f"'{name}") for name in ("=1+1", "+1", "-1", "@SUM(A1)", "  =1+1", "\uff1d1+1")),
        ("\t=1+1", "?=1+1"),
        ("a\r\n=1+1", "a??=1+1"),
        ('a",=1+1', 'a",=1+1'),
        ("élève-1@example.org", "élève-1@example.org"),
    ],
)
def test_no_name_becomes_a_formula(name, written):
    text = as_csv([UsageRow(name, 0, 1.5, 0, 0, 0)])
    [_, row] = csv.reader(io.StringIO(text), quoting=csv.QUOTE_NONNUMERIC)
    assert (row[0], row[2]) == (written, 1.5)
