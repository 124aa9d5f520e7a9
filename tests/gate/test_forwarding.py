"""The gate stands in front of each of the driver's functions, and offers none that the driver lacks."""

import json
import subprocess
import sys

from jupyter_gpushare.gate.loader import LIBRARIES

PROGRAM = """
import ctypes, json, sys
from jupyter_gpushare.gate.loader import load_gate
load_gate()
gate, driver = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libgpushare-driver.so")
address = lambda library, name: ctypes.cast(library[name], ctypes.c_void_p).value
real = [name for name in sys.argv[1:] if hasattr(driver, name)]
bare = [name for name in real if address(gate, name) == address(driver, name)]
print(json.dumps([bare, [name for name in sys.argv[1:] if hasattr(gate, name) and name not in real]]))
"""


def exported(library):
    listing = subprocess.check_output(
        ["nm", "-D", "--defined-only", LIBRARIES.parents[1] / library], text=True
    )
    return [name for name in listing.split() if name.startswith("cu")]


def test_only_constants_and_checkpoints_go_straight_to_the_driver(site):
    names = {*exported("gate/lib/gate.so"), *(simulated := exported("simulator/lib/cuda.so"))}
    assert "cuGLInit" in names - set(simulated)
    program = site.start([sys.executable, "-c", PROGRAM, *names])
    bare, invented = json.loads(program.stdout.readline())
    assert invented == []
    assert {name for name in bare if not name.startswith("cuCheckpoint")} == {
        "cuDriverGetVersion",
        "cuGetErrorName",
        "cuGetErrorString",
    }
