"""What can be checked of deploy/ with no systemd and no cluster. docs/clusters.md lists the rest."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import yaml

from jupyter_gpushare.cli import main
from jupyter_gpushare.model.host.paths import system_folder
from tests.cli.commands import output

DEPLOY = Path(__file__).parents[2] / "deploy"


def test_systemd_accepts_the_unit(tmp_path):
    if shutil.which("systemd-analyze") is None:
        pytest.skip("systemd-analyze is not on PATH")
    unit = tmp_path / "jupyter-gpushare.service"
    unit.write_text(re.sub(r"(?<=ExecStart=)\S+", sys.executable, (DEPLOY / unit.name).read_text()))
    result = subprocess.run(["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True)
    # It only warns of a setting that it does not know.
    assert result.returncode == 0, result.stderr
    assert unit.name not in result.stderr


def test_the_daemonset_and_the_values_fit_each_other_and_the_product(make_site):
    settings_map, daemonset = yaml.safe_load_all((DEPLOY / "kubernetes/daemonset.yaml").read_text())
    users = yaml.safe_load((DEPLOY / "kubernetes/values.yaml").read_text())["singleuser"]
    pod = daemonset["spec"]["template"]["spec"]
    settings = json.loads(settings_map["data"]["jupyter_gpushare_config.json"])["GpuShare"]
    assert settings["shared_users"] == [str(users["uid"])]
    assert pod["securityContext"]["runAsUser"] != users["uid"]

    [volume], [mount] = users["storage"]["extraVolumes"], users["storage"]["extraVolumeMounts"]
    assert volume["hostPath"] == pod["volumes"][0]["hostPath"]
    with mock.patch.dict("os.environ", clear=True):
        assert mount["mountPath"] == str(system_folder())
    for container in pod["containers"]:
        assert container["volumeMounts"][0]["mountPath"] == mount["mountPath"]
        _, name, *words = container["command"]
        main._parser(name).parse(words)
    options = users["extraEnv"]["JUPYTER_GPUSHARE_ATTACH"].split()
    output(make_site(settings=settings).command("run", *options, "--", "true"))
