"""A driver that differs from the simulated one in a few calls, as some real ones do."""

import subprocess
import sys
from pathlib import Path

from jupyter_gpushare.gate.search import DRIVER_NAME
from jupyter_gpushare.simulator.state_file import BUILT_LIBRARIES

PREAMBLE = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
typedef uintptr_t word;
#define SIMULATED(name) ((int (*)(word, word, word, word))dlsym(RTLD_NEXT, #name))
"""
LIST_NEWER_CALLS = """
import itertools, sys
from ctypes import *
cuda, found, newest = CDLL("libcuda.so.1"), c_void_p(), c_int()
cuda.cuDriverGetVersion(byref(newest))
versions = [version for version in range(2000, newest.value + 1, 10) if version % 1000 < 100]
for symbol in sys.argv[1:]:
    name, offered = symbol.split("_")[0].encode(), set()
    for version, per_thread in itertools.product(versions, (0, 2)):
        cuda.cuGetProcAddress(name, byref(found), version, c_uint64(per_thread))
        offered.add(found.value)
    if cast(cuda[symbol], c_void_p).value not in offered:
        print(symbol)
"""


def exported(library):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return [name for name in listing.split() if name.startswith("cu")]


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


def without_newer_calls(site):
    """The environment for a driver that lacks what came after its release. The simulator's has every call."""
    built, folder = BUILT_LIBRARIES / "cuda.so", site.work / "variant"
    listing = [sys.executable, "-c", LIST_NEWER_CALLS, *exported(built)]
    library = built.read_bytes()
    for symbol in subprocess.check_output(listing, env=site.env).split():
        library = library.replace(b"\0" + symbol + b"\0", b"\0no" + symbol[2:] + b"\0")
    folder.mkdir()
    (folder / DRIVER_NAME).write_bytes(library)
    return {"LD_LIBRARY_PATH": f"{folder}:{site.env['LD_LIBRARY_PATH']}"}
