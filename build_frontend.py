"""Builds the JupyterLab extension, the widget and the Hub's page. Needs Node.js, unless they are up to date.

`python build_frontend.py [--install]` builds in place; `--install` also gives this environment the extension.
"""

import hashlib
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parent
SOURCE = ROOT / "labextension"
EXTENSION = SOURCE / "dist"
# Each has a folder to itself, inside the Python package.
SCRIPTS = (
    Path("jupyter_gpushare/widgets/static/widget.js"),
    Path("jupyter_gpushare/hub/static/built/page.js"),
)
INSTALLED_EXTENSION = "share/jupyter/labextensions/jupyter-gpushare"
OLDEST_NODE = (20, 19)
_BUILT_FROM = EXTENSION / "sources.sha256"
_INSTALLED_FROM = SOURCE / "node_modules/.lock.sha256"


class NotBuilt(Exception):
    """The text says why."""


def is_fresh() -> bool:
    """By content, since an sdist or a checkout keeps no useful dates."""
    return _holds(_BUILT_FROM, _digest(_sources())) and all((ROOT / script).is_file() for script in SCRIPTS)


def build() -> None:
    """If this fails, nothing stale is left behind."""
    digest = _digest(_sources())
    for folder in (EXTENSION, *(ROOT / script.parent for script in SCRIPTS)):
        shutil.rmtree(folder, ignore_errors=True)
    install_tools()
    _npm("run", "--silent", "build")
    _BUILT_FROM.write_text(digest)


def install_tools() -> None:
    check_node()
    digest = _digest([SOURCE / "package-lock.json"])
    if not _holds(_INSTALLED_FROM, digest):
        _npm("ci", "--no-audit", "--no-fund", "--loglevel=error")
        _INSTALLED_FROM.write_text(digest)


def check_node() -> None:
    wanted = f"Node.js {OLDEST_NODE[0]}.{OLDEST_NODE[1]} or later, with npm"
    if not (shutil.which("node") and shutil.which("npm")):
        raise NotBuilt(f"{wanted}, is missing.")
    version = subprocess.run(["node", "--version"], capture_output=True, text=True).stdout.strip()
    if tuple(map(int, re.findall(r"\d+", version))) < OLDEST_NODE:
        raise NotBuilt(f"{wanted}, is needed, and this is {version}.")


def _npm(*arguments: str) -> None:
    if status := subprocess.run(["npm", *arguments], cwd=SOURCE, stdin=subprocess.DEVNULL).returncode:
        raise NotBuilt(f"`npm {' '.join(arguments)}` failed with status {status}, in {SOURCE}.")


def _sources() -> list[Path]:
    patterns = ("*.json", "build.mjs", "src/**/*.ts", "src/**/*.tsx", "style/*.css", "style/*.svg")
    return sorted(path for pattern in patterns for path in SOURCE.glob(pattern))


def _digest(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(bytes(file.relative_to(SOURCE)) + b"\0" + file.read_bytes() + b"\0")
    return digest.hexdigest()


def _holds(stamp: Path, digest: str) -> bool:
    return stamp.is_file() and stamp.read_text() == digest


if __name__ == "__main__":
    try:
        install_tools() if is_fresh() else build()
    except NotBuilt as error:
        sys.exit(f"The JavaScript cannot be built: {error}")
    if "--install" in sys.argv:
        shutil.rmtree(Path(sys.prefix, INSTALLED_EXTENSION), ignore_errors=True)
        shutil.copytree(EXTENSION, Path(sys.prefix, INSTALLED_EXTENSION))
