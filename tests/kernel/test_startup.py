"""`enable` copies the start-up file, so the copies of earlier releases go on calling this package."""

import shutil
from pathlib import Path

from tests.kernel.frontend import HAS_GATE, HAS_MAGIC, VISIBLE_UUIDS

AS_RELEASED = Path(__file__).with_name("startup_0.1.0.txt")


def test_the_released_file_gives_the_gate_the_magics_and_the_sites_attach(make_site):
    site = make_site(gpus=2)
    folder = site.folder / "ipython" / "profile_default" / "startup"
    folder.mkdir(parents=True)
    shutil.copy(AS_RELEASED, folder / "00-00-jupyter-gpushare.py")
    plain = site.bare_kernel()
    attached = site.bare_kernel(JUPYTER_GPUSHARE_ATTACH="--gpu 1 --priority low --memory 1G")
    for kernel in (plain, attached):
        assert kernel.evaluate(f"{HAS_GATE}, {HAS_MAGIC}") == (True, True)
        kernel.pid = kernel.evaluate("__import__('os').getpid()")
    assert attached.evaluate(VISIBLE_UUIDS) == [site.machine.uuids[1]]
    assert (site.row(attached)["priority"], site.row(attached)["memory_cap"]) == ("low", 1 << 30)
    assert site.row(plain) == {}


def test_a_kernel_that_attaches_by_a_function_gets_the_magics_too(site):
    for code in ("gpushare.attach()", "with gpushare.cell(): pass"):
        kernel = site.bare_kernel()
        kernel.run("import jupyter_gpushare as gpushare\ngpushare.status()")
        assert not kernel.evaluate(HAS_MAGIC)
        kernel.run(code)
        assert kernel.run("%gpushare detach").stream == "Detached.\n"
