"""The JavaScript is shipped prebuilt, and never stale."""

import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from jupyter_gpushare.model.host import frontend

ROOT = Path(__file__).parents[2]
EXTENSION = "share/jupyter/labextensions/jupyter-gpushare/package.json"


def build_without_node(folder, target):
    """Gives the archive, and what the build said."""
    shutil.rmtree(folder / "dist", ignore_errors=True)
    command = [sys.executable, "-m", "hatchling", "build", "--target", target]
    built = subprocess.run(command, cwd=folder, env={"PATH": ""}, capture_output=True, text=True)
    return next((folder / "dist").glob("*"), None), built.stderr


def shipped(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    ends = (
        EXTENSION,
        "widget.js",
        "hub/static/built/page.js",
        "hub/static/built/page.css",
        "cli/demo/tour.ipynb",
    )
    return [any(name.endswith(end) for name in names) for end in ends]


@pytest.mark.skipif(not frontend.is_built(), reason="the JavaScript is not built")
def test_an_sdist_installs_without_node_and_changed_sources_ship_nothing_stale(tmp_path):
    command = [sys.executable, "-m", "hatchling", "build", "--target", "sdist", "--directory", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    [sdist] = tmp_path.iterdir()
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if "node_modules" in name]
    subprocess.run(["tar", "-xf", sdist, "-C", tmp_path], check=True)
    source = tmp_path / sdist.name.removesuffix(".tar.gz")
    # The C has been compiled once already, and takes long.
    (source / "build_native.py").write_text("def build_all(): pass")

    wheel, said = build_without_node(source, "wheel")
    assert (shipped(wheel), "Node.js" in said) == ([True] * 5, False)

    with (source / "labextension/src/widget.tsx").open("a") as file:
        file.write("// changed")
    wheel, said = build_without_node(source, "wheel")
    assert shipped(wheel) == [False] * 4 + [True]
    assert "Node.js 20.19 or later, with npm, is missing" in said
    sdist, said = build_without_node(source, "sdist")
    assert (sdist, "cannot be built" in said) == (None, True)
