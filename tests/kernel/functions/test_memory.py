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


HOLDERS = """
import collections, dataclasses, functools, logging, types, numpy

class Model:
    def __init__(self):
        self.layers = collections.OrderedDict(first=types.SimpleNamespace(weight=Array(), owner=self))
    def forward(self): ...

@dataclasses.dataclass(slots=True)
class Result:
    value: object

class Numba:
    __init__, __del__, __cuda_array_interface__ = Array.__init__, Array.__del__, {}

def closure(array):
    return lambda: array

def nested(depth):
    return functools.reduce(lambda inner, _: Holder(inner), range(depth), Array())

class Holder:
    def __init__(self, inner):
        self.inner, self.log = inner, logging.getLogger("holder")
"""


def test_release_frees_an_output_whatever_object_holds_the_memory(site):
    [kernel] = site.kernels("")
    kernel.run(f"{ARRAY}\n{HOLDERS}")
    for code in (
        "model = Model()\nmodel",
        "Model().forward",
        "Result({Array(): 'as a key'})",
        "closure(Array())",
        "functools.partial(print, Numba())",
        "(each for each in [Array()])",
        "numpy.array([[None, Array()]])",
        "nested(5000)",
    ):
        kernel.run(code)
        assert kernel.run("model = None\n%gpushare release").stream.startswith(
            "Released 1.0 GiB.\nDropped"
        ), code


def test_release_keeps_outputs_that_only_lead_to_a_module_a_class_or_the_variables(site):
    [kernel] = site.kernels("")
    kernel.run(f"{ARRAY}\n{HOLDERS}\nmine = Result.shared = logging.ours = Array()")
    kernel.run("class Refusing:\n    def __dlpack_device__(self): raise BufferError")
    kept = ["lambda: mine", "Result(1)", "logging", "logging.info", "Holder(globals())", "Holder(Out)"]
    for code in (*kept, "get_ipython().run_cell", "numpy.zeros(3)", "Refusing()"):
        kernel.run(code)
    stored = kernel.evaluate("list(Out)")
    kernel.run("Array()")
    assert kernel.run("%gpushare release").stream == f"Released 1.0 GiB.\nDropped Out[{stored[-1] + 2}].\n"
    assert kernel.evaluate("list(Out)")[:-1] == stored


def test_release_gives_up_on_a_huge_output_and_still_searches_the_others(site):
    [kernel] = site.kernels("")
    kernel.run(f"{ARRAY}\n{HOLDERS}\nhuge = numpy.broadcast_to(numpy.array(None), 1 << 40)")
    for code in ("Holder(huge)", "Holder([huge, Model()])", "Model()"):
        kernel.run(code)
    first, second, third = kernel.evaluate("list(Out)[-3:]")
    said = kernel.run("%gpushare release").stream
    assert f"Released 2.0 GiB.\nDropped Out[{second}], Out[{third}].\nKept Out[{first}]: too large" in said
    assert kernel.evaluate(f"Out[{first}].inner is huge")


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


def test_tensorflow_is_told_to_use_its_cap_unless_the_user_has_decided(make_site):
    site, name = make_site(memory=8 << 30), "TF_DEVICE_MIN_SYS_MEMORY_IN_MB"
    site.env.pop(name, None)
    kernel = loaded_kernel(site)

    def after(*lines):
        kernel.run("\n".join(lines))
        return environment(kernel).get(name)

    assert after("%gpushare attach --memory 3G") == "128"
    assert after("%gpushare attach") is None
    assert after("%gpushare attach --memory 95%") is None, "its libraries' code needs the room"
    assert after("%gpushare attach --memory 25%") == "128"
    assert after("%gpushare detach") is None
    assert after("%gpushare attach --memory 3G", f"%env {name}=500", "%gpushare attach --memory 2G") == "500"
    assert after("%gpushare detach") == "500"
    assert after("%gpushare attach --memory 3G") == "500"
