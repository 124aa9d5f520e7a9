"""The real TensorFlow shares a card's memory.

Its CPU build shows only what it is told. Its CUDA build makes a device and an allocator on the simulator, and
copies tensors there, but runs no GPU code.
"""

import importlib.util
import json
import os
import subprocess
import textwrap
from pathlib import Path

import pytest

import jupyter_gpushare
from tests.binding.test_tensorflow import CUDA_BUILD_VARIABLE
from tests.kernel.frontend import LOAD

MIB = 1 << 20
CARD, CAP = 4096, 1024
GROWTH = "TF_FORCE_GPU_ALLOW_GROWTH"
RESERVE = "TF_DEVICE_MIN_SYS_MEMORY_IN_MB"
IMPORT = "import tensorflow as tf"
# As TensorFlow's own code reads it.
READ_GROWTH = f"""
import ctypes
getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p
getenv(b"{GROWTH}")
"""
# Refused once TensorFlow's runtime has started.
SPLIT_CPU = """
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
len(tf.config.list_logical_devices("CPU"))
"""

# NVIDIA's runtime needs the driver's undocumented tables, which the simulator lacks. TensorFlow asks it only
# for these, and allocates and copies through the driver.
RUNTIME = """
int cudaGetDeviceCount(int *count) { *count = 1; return 0; }
int cudaGetDevice(int *device) { *device = 0; return 0; }
int cudaSetDevice(int device) { return 0; }
int cudaFree(void *nothing) { return 0; }
int cudaGetLastError(void) { return 0; }
int cudaRuntimeGetVersion(int *version) { *version = 12090; return 0; }
int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { *least = *greatest = 0; return 0; }
const char *cudaGetErrorString(int error) { return "the stand-in runtime lacks this call"; }
"""
PRELUDE = """
import ctypes, json, numpy, pynvml
import jupyter_gpushare as gpushare
from jupyter_gpushare.gate.loader import load_gate
ctypes.CDLL("./libcudart.so.12")

def on_card():
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).used >> 20

def hold(mebibytes):
    try:
        with tf.device("GPU:0"):
            return tf.raw_ops.Empty(shape=[mebibytes << 18], dtype=tf.float32)
    except tf.errors.ResourceExhaustedError:
        return None

def limit_to(mebibytes):
    [gpu] = tf.config.list_physical_devices("GPU")
    tf.config.set_logical_device_configuration(gpu, [tf.config.LogicalDeviceConfiguration(mebibytes)])
"""


@pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="TensorFlow is not installed")
def test_attach_asks_for_growth_and_leaves_the_users_settings_open(site):
    site.env.pop(GROWTH, None)
    early, late = site.bare_kernel(), site.bare_kernel(**{GROWTH: "false"})
    cells = [
        early.submit(f"{LOAD}\n{IMPORT}\n%gpushare attach --memory 1G"),
        late.submit(f"{LOAD}\n%gpushare attach --memory 1G\n{IMPORT}"),
    ]
    for kernel, cell, growth in zip((early, late), cells, (b"true", b"false"), strict=True):
        kernel.succeeded(cell, 100)
        assert kernel.evaluate(READ_GROWTH) == growth
        kernel.run("%gpushare release")
        assert kernel.evaluate(SPLIT_CPU) == 2
    early.run("%gpushare detach")
    assert early.evaluate(READ_GROWTH) is None


@pytest.fixture
def cuda_build(make_site):
    """Runs code in TensorFlow's CUDA build, and gives its `result`. Sizes are in MiB."""
    python = os.environ.get(CUDA_BUILD_VARIABLE)
    if not python:
        pytest.skip(f"set {CUDA_BUILD_VARIABLE} to a Python with tensorflow[and-cuda]")
    site = make_site(memory=CARD * MIB)
    site.env.pop(GROWTH, None)
    build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcudart.so.12", "-xc", "-", "-o", "libcudart.so.12"]
    subprocess.run(build, input=RUNTIME, text=True, cwd=site.work, check=True)

    def run(code, **env):
        program = f"{PRELUDE}\n{textwrap.dedent(code)}\nprint(json.dumps(result))"
        env = site.env | env | {"PYTHONPATH": str(Path(jupyter_gpushare.__file__).parents[1])}
        ended = subprocess.run(
            [python, "-c", program], env=env, cwd=site.work, capture_output=True, text=True, timeout=100
        )
        assert ended.returncode == 0, ended.stderr[-5000:]
        return json.loads(ended.stdout.splitlines()[-1])

    return run


@pytest.mark.parametrize(
    "start",
    [
        pytest.param(f"gpushare.attach(); {IMPORT}", id="imported-after"),
        pytest.param(f"load_gate(); {IMPORT}; gpushare.attach()", id="imported-before"),
        pytest.param(f"{IMPORT}; gpushare.attach()", id="imported-before-the-gate"),
        pytest.param(
            f"load_gate(); {IMPORT}; tf.config.list_physical_devices('GPU'); gpushare.attach()",
            id="gpus-listed-before",
        ),
    ],
)
def test_it_takes_only_what_it_uses(cuda_build, start):
    assert 100 < cuda_build(f"{start}; held = hold(100); result = on_card()") < 400


@pytest.mark.parametrize(("attach", "env"), [("pass", {}), ("gpushare.attach()", {GROWTH: "false"})])
def test_it_takes_the_card_if_unattached_or_told_to(cuda_build, attach, env):
    assert cuda_build(f"{attach}; {IMPORT}; held = hold(100); result = on_card()", **env) > CARD / 2


def test_it_takes_the_cap_for_the_card(cuda_build):
    code = f"gpushare.attach(memory='{CAP}M'); {IMPORT}; held = hold(100); result = on_card()"
    assert CAP / 2 < cuda_build(code, **{GROWTH: "false"}) < CAP


@pytest.mark.parametrize(
    ("env", "expected"), [({}, [True, True, False]), ({RESERVE: "1000"}, [True, False, False])]
)
def test_it_can_use_nearly_all_of_its_cap_unless_told_to_leave_more(cuda_build, env, expected):
    code = f"""
        gpushare.attach(memory="3G"); {IMPORT}
        held = [hold(size) for size in (2048, 850, 200)]
        result = [tensor is not None for tensor in held]
    """
    assert cuda_build(code, **env) == expected


@pytest.mark.parametrize(
    ("cap", "own_limit"),
    [
        pytest.param(CAP, None, id="the-cap"),
        pytest.param(CARD, CAP, id="the-users-lower-limit"),
        pytest.param(CAP, CARD, id="the-cap-below-the-users-limit"),
    ],
)
def test_going_over_is_its_ordinary_error(cuda_build, cap, own_limit):
    fitted = cuda_build(f"""
        gpushare.attach(memory="{cap}M"); {IMPORT}
        if {own_limit}:
            limit_to({own_limit})
        held = [hold(size) for size in (500, 600, 100)]
        result = [tensor is not None for tensor in held]
    """)
    assert fitted == [True, False, True]


def test_its_tensors_are_parked_and_come_back(cuda_build):
    freed, is_intact = cuda_build(f"""
        gpushare.attach(); {IMPORT}
        numbers = numpy.random.default_rng(0).random(32 << 18, "f4")
        with tf.device("GPU:0"):
            tensor = tf.identity(numbers)
        before = on_card()
        gpushare.park()
        result = before - on_card(), bool((tensor.numpy() == numbers).all())
    """)
    assert (freed >= 32, is_intact) == (True, True)
