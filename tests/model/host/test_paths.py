import os
import tempfile
from pathlib import Path

import pytest

from jupyter_gpushare.model.errors import SetupError
from jupyter_gpushare.model.host.paths import RUNTIME_VARIABLE, runtime_folder


@pytest.fixture
def folder(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as parent:
        monkeypatch.setenv(RUNTIME_VARIABLE, f"{parent}/run")
        yield Path(parent, "run")


def test_it_is_made_private(folder):
    assert runtime_folder() == folder
    assert folder.stat().st_mode & 0o777 == 0o700


def test_one_that_others_can_enter_is_refused(folder):
    folder.mkdir()
    folder.chmod(0o755)
    with pytest.raises(SetupError, match="chmod 700"):
        runtime_folder()


def test_a_link_is_refused(folder):
    folder.symlink_to(folder.parent)
    with pytest.raises(SetupError, match="is a link"):
        runtime_folder()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_another_users_is_refused(folder):
    folder.mkdir(mode=0o700)
    os.chown(folder, 65534, 65534)
    with pytest.raises(SetupError, match="another user"):
        runtime_folder()


@pytest.mark.parametrize(
    ("name", "complaint"), [("x" * 100, "too long"), ("a:b", "library path"), ("a/b", "Cannot make")]
)
def test_an_unusable_path_is_named(folder, monkeypatch, name, complaint):
    monkeypatch.setenv(RUNTIME_VARIABLE, str(folder.parent / name))
    with pytest.raises(SetupError, match=complaint):
        runtime_folder()
