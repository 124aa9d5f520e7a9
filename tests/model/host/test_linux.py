import os
import select
import subprocess

import pytest

from jupyter_gpushare.model.host.linux import Seal, memory_file, process_file, seal
from tests.site import eventually

AS_CONDA_FORGES = """
import fcntl, os
for module in (os, fcntl):
    for name in dir(module):
        if name.startswith(("memfd_", "MFD_", "pidfd_", "F_SEAL_", "F_ADD_SEALS", "F_GET_SEALS")):
            delattr(module, name)
"""


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        (Seal.SHRINK, lambda file: os.ftruncate(file, 1)),
        (Seal.GROW, lambda file: os.ftruncate(file, 3)),
        (Seal.FUTURE_WRITE, lambda file: os.pwrite(file, b"x", 0)),
        (Seal.FURTHER_SEALS, lambda file: seal(file, Seal.GROW)),
    ],
)
def test_each_seal_forbids_its_own_change(kind, change):
    with open(memory_file("sealed"), "wb") as sealed, open(memory_file("open"), "wb") as unsealed:
        for file in (sealed, unsealed):
            file.truncate(2)
        seal(sealed.fileno(), kind)
        change(unsealed.fileno())
        with pytest.raises(PermissionError):
            change(sealed.fileno())
        assert not os.get_inheritable(sealed.fileno())


def test_a_process_file_tells_of_the_end():
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child,
        open(process_file(child.pid), "rb", buffering=0) as file,
    ):
        assert not select.select([file], [], [], 0)[0]
        child.stdin.close()
        assert select.select([file], [], [], 30)[0]
    with pytest.raises(ProcessLookupError):
        process_file(child.pid)


def test_a_gate_links_under_a_python_that_lacks_these_calls(site):
    (site.folder / "sitecustomize.py").write_text(AS_CONDA_FORGES)
    code = "import os; gpu.spin(0); print(hasattr(os, 'memfd_create')); input()"
    program = site.script(code, PYTHONPATH=str(site.folder))
    assert program.stdout.readline() == "False\n"
    eventually(lambda: site.row(program).get("launches") == 1)
    program.kill()
    eventually(lambda: not site.row(program))
