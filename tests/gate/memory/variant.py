"""A driver that differs from the simulated one in a few calls, as some real ones do."""

import subprocess
from pathlib import Path

from jupyter_gpushare.gate.search import DRIVER_NAME

PREAMBLE = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
typedef uintptr_t word;
#define SIMULATED(name) ((int (*)(word, word, word, word))dlsym(RTLD_NEXT, #name))
"""


def variant_driver(site, source):
    """The environment for a process whose driver has these C functions, and the simulator's for the rest."""
    folder, path = site.work / "variant", site.env["LD_LIBRARY_PATH"]
    folder.mkdir()
    # The simulator's own SONAME would lead back to the gate, so it is linked under another.
    rest = folder / "libsimulated.so"
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-xnone"]
    subprocess.run([*compiler, f"-Wl,-soname,{rest.name}", "-o", rest], input=b"", check=True)
    linking = ["-Wl,--no-as-needed", rest, "-ldl", "-o", folder / DRIVER_NAME]
    subprocess.run([*compiler, *linking], input=PREAMBLE + source, text=True, check=True)
    rest.unlink()
    rest.symlink_to(Path(path.split(":")[0], DRIVER_NAME))
    return {"LD_LIBRARY_PATH": f"{folder}:{path}"}
