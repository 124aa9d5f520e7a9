import pytest

from tests.kernel.frontend import environment, loaded_kernel, outcome

ARRAY = """
class Array:
    def __init__(self):
        self.address = gpu.allocate(1 << 30)
    def __del__(self):
        gpu.free(self.address)
    def __dlpack_device__(self):
        return 2, 0

def train():
    batch = Array()
    raise ValueError("diverged")
"""
GROWTH = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def test_release_frees_tracebacks_and_outputs_and_keeps_the_rest(site):
    [kernel] = site.kernels("")
    kernel.run(f"{ARRAY}\nmine = Array()")
    for code in ("'hours of work'", "mine", "Array()", "{'weights': [Array()]}"):
        kernel.run(code)
    assert outcome(kernel, "train()").error_name == "ValueError"
    assert "Released 3.0 GiB.\nDropped Out[" in kernel.run("%gpushare release").stream
    assert kernel.evaluate("'hours of work' in Out.values(), len(gpu.read(mine.address, 4))") == (True, 4)
    assert kernel.evaluate("_") == (True, 4)
    assert kernel.run("%gpushare release").stream == "Released 0 MiB.\n"


def test_release_keeps_an_underscore_that_the_user_set(site):
    [kernel] = site.kernels("")
    kernel.run(f"{ARRAY}\nArray()")
    kernel.run("_ = Array()")
    assert "Released 1.0 GiB." in kernel.run("%gpushare release").stream
    assert kernel.evaluate("len(gpu.read(_.address, 4))") == 4


def test_release_does_not_start_cuda(site):
    kernel = loaded_kernel(site)
    assert kernel.run("%gpushare release").stream == "Released.\n"
    kernel.run("%gpushare attach --gpu 0")


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({}, GROWTH),
        ({"TF_FORCE_GPU_ALLOW_GROWTH": "false"}, GROWTH | {"TF_FORCE_GPU_ALLOW_GROWTH": "false"}),
        ({"XLA_CLIENT_MEM_FRACTION": ".2"}, {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}),
    ],
)
def test_frameworks_are_told_to_grow_unless_the_user_has_decided(site, own, expected):
    kernel = loaded_kernel(site, **own)
    kernel.run("%gpushare attach")
    assert {name: value for name, value in environment(kernel).items() if name in GROWTH} == expected
