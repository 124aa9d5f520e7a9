"""`enable` and `disable`, for kernels that no Jupyter server starts."""

import site as site_module
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import jupyter_gpushare
from tests.cli.commands import failure, output
from tests.kernel.frontend import HAS_GATE, HAS_MAGIC, LOAD_DRIVER

NAMES = "sorted(name for name in globals() if not name.startswith('_i')), __doc__"
HEAVY = "[name for name in ('msgspec', 'pynvml', 'rich') if name in __import__('sys').modules]"


def throwaway_python(site, has_package):
    """The interpreter of a new environment that borrows this one's packages."""
    folder = site.folder / "venv"
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    # Links, since a whole folder on the path could bring this package along.
    borrowed = site.folder / "borrowed"
    borrowed.mkdir()
    entries = {entry.name: entry for path in site_module.getsitepackages() for entry in Path(path).glob("*")}
    entries["jupyter_gpushare"] = Path(jupyter_gpushare.__file__).parent
    for name, entry in entries.items():
        if has_package or name != "jupyter_gpushare":
            (borrowed / name).symlink_to(entry)
    (packages / "borrowed.pth").write_text(f"{borrowed}\n")
    return str(folder / "bin" / "python")


def kernel_of(python, site, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", python)
        kernel = site.bare_kernel()
    assert kernel.evaluate("__import__('sys').executable") == python
    return kernel


def test_enable_for_the_user_comes_before_their_own_files_and_is_light_and_reversible(site):
    assert "Wrote" in output(site.command("enable", "--user"))
    output(site.command("enable", "--user"))
    startup = site.folder / "ipython" / "profile_default" / "startup"
    (startup / "00-imports.py").write_text(LOAD_DRIVER)
    enabled = site.bare_kernel()
    names = enabled.evaluate(NAMES)
    assert enabled.evaluate(f"{HAS_GATE}, {HAS_MAGIC}, {HEAVY}") == (True, True, [])
    assert list(site.runtime.glob("broker*")) == []
    assert "No gate" not in enabled.run("%gpushare attach").stream

    assert "Removed" in output(site.command("disable", "--user"))
    assert "There is no" in output(site.command("disable", "--user"))
    assert [file.name for file in startup.glob("00-*")] == ["00-imports.py"]
    disabled = site.bare_kernel()
    assert disabled.evaluate(NAMES) == names
    assert disabled.evaluate(f"{HAS_GATE}, {HAS_MAGIC}") == (False, False)


def test_enable_reaches_the_kernels_of_its_own_environment(site, monkeypatch):
    python = throwaway_python(site, has_package=True)

    def command(*words):
        arguments = [python, "-m", "jupyter_gpushare", *words]
        return subprocess.run(arguments, env=site.env, cwd=site.work, capture_output=True, text=True)

    (obstacle := site.folder / "venv" / "etc").touch()
    assert "add --user" in failure(command("enable"))
    obstacle.unlink()
    assert f"Wrote {obstacle}/ipython/startup/" in output(command("enable"))
    assert kernel_of(python, site, monkeypatch).evaluate(f"{HAS_GATE}, {HAS_MAGIC}") == (True, True)
    assert "leave out --user" in output(command("disable", "--user"))
    assert "Removed" in output(command("disable"))
    assert kernel_of(python, site, monkeypatch).evaluate(f"{HAS_GATE}, {HAS_MAGIC}") == (False, False)


def test_a_kernel_whose_environment_lacks_the_package_starts_as_usual(site, monkeypatch, capfd):
    output(site.command("enable", "--user"))
    (site.folder / "ipython" / "profile_default" / "startup" / "50-own.py").write_text("own = 42")
    kernel = kernel_of(throwaway_python(site, has_package=False), site, monkeypatch)
    assert kernel.evaluate("import importlib.util\nimportlib.util.find_spec('jupyter_gpushare') is None")
    assert kernel.evaluate(f"{HAS_GATE}, {HAS_MAGIC}, own") == (False, False, 42)
    assert "gpushare" not in capfd.readouterr().err.replace("gpushare-", "")
