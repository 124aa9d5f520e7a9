"""A job outlives the server that submitted it, and so its Hub token. A file stands in for the Hub."""

import json
import os
import sys

import pytest

from jupyter_gpushare.batch.control import cancel_all
from jupyter_gpushare.model.host.paths import SYSTEM_VARIABLE, socket_path
from tests.batch.desk import Desk
from tests.site import eventually

BROKER = """
import json, pathlib, sys
from jupyter_gpushare.broker.access import hub_auth, identity
from jupyter_gpushare.cli.main import main
def owner_of(_, token):
    groups = json.loads(pathlib.Path("tokens.json").read_text()).get(token)
    return None if groups is None else hub_auth.Owner("student1", groups=tuple(groups))
hub_auth.Hub.owner_of, identity.KEPT_SECONDS = owner_of, 0
sys.argv[1:] = ["broker", "--system"]
main()
"""
POLICY = {"groups": {"students": {"memory": "25%"}, "staff": {"memory": "75%"}}}
OLD, NEW = {"JUPYTERHUB_API_TOKEN": "old"}, {"JUPYTERHUB_API_TOKEN": "new"}


@pytest.fixture
def site(make_site):
    site = make_site()
    site.env[SYSTEM_VARIABLE] = str(site.folder / "system")
    return site


def hub_knows(site, **groups_by_token):
    (partial := site.work / "tokens.partial").write_text(json.dumps(groups_by_token))
    partial.replace(site.work / "tokens.json")


def start_broker(site, **settings):
    settings = {"hub_api_url": "http://hub.invalid/hub/api", "policy": POLICY, **settings}
    (site.config / "jupyter_gpushare_config.json").write_text(json.dumps({"GpuShare": settings}))
    broker = site.start([sys.executable, "-c", BROKER.replace("tokens.json", str(site.work / "tokens.json"))])
    eventually(socket_path(site.folder / "system").exists)
    return broker


def test_a_withdrawn_token_has_its_owners_latest_limits_after_a_restart_too(site):
    def cap(token):
        done = site.command("run", "--", "true", **token)
        assert done.returncode == 0, done.stderr
        return done.stderr

    hub_knows(site, old=["staff"])
    broker = start_broker(site)
    assert "may hold 12" in cap(OLD)
    hub_knows(site, new=["students"])
    assert "may hold 12" in cap(OLD)
    assert "may hold 4" in cap(NEW)
    assert "may hold 4" in cap(OLD)
    broker.terminate()
    broker.wait()
    hub_knows(site)
    start_broker(site)
    assert "may hold 4" in cap(OLD)
    assert "may hold" not in cap({"JUPYTERHUB_API_TOKEN": "never valid"})


def test_from_a_shared_account_a_queued_job_waits_for_the_next_servers_token(site):
    hub_knows(site, old=[])
    start_broker(site, shared_users=[str(os.geteuid())])
    desk = Desk(site)
    script = "echo began; until [ -e culled ]; do sleep 0.05; done"
    first = desk.submit("--needs=15G", "--", "sh", "-c", script, **OLD)
    site.callback(cancel_all, desk.folder)
    desk.printed(first, "began")
    desk.say("jobs", **OLD)
    assert (desk.folder / "hub-token").stat().st_mode & 0o077 == 0
    second = desk.submit("--needs=15G", "--", "printenv", "JUPYTERHUB_API_TOKEN", **OLD)
    eventually(lambda: desk.job(second).kernel)
    hub_knows(site, new=[])
    (site.work / "culled").touch()
    assert "has not authenticated you" in eventually(lambda: desk.job(second).reason or desk.log(second))
    desk.say("jobs", **NEW)
    assert (desk.ended(second).state, desk.log(second)) == ("done", "new\n")
    eventually(lambda: not (desk.folder / "hub-token").exists())
