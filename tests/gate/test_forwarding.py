"""The gate stands in front of each of the driver's functions, and offers none that the driver lacks."""

import json
import sys

from jupyter_gpushare.gate.loader import LIBRARIES
from jupyter_gpushare.simulator.state_file import BUILT_LIBRARIES
from tests.gate.memory.variant import exported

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


def test_only_constants_and_checkpoints_go_straight_to_the_driver(site):
    names = {*exported(LIBRARIES / "gate.so"), *(simulated := exported(BUILT_LIBRARIES / "cuda.so"))}
    assert "cuGLInit" in names - set(simulated)
    program = site.start([sys.executable, "-c", PROGRAM, *names])
    bare, invented = json.loads(program.stdout.readline())
    assert invented == []
    assert {name for name in bare if not name.startswith("cuCheckpoint")} == {
        "cuDriverGetVersion",
        "cuGetErrorName",
        "cuGetErrorString",
    }
