import pytest

from tests.gpu.lab import START_UP_SECONDS, attach, require

pytestmark = pytest.mark.gpu

GIB = 1 << 30


def test_jax_takes_only_what_it_uses_even_if_imported_before_attach(lab):
    require("jax")
    del lab.env["XLA_PYTHON_CLIENT_PREALLOCATE"]
    kernel = lab.kernel("jax")
    kernel.run("%load_ext jupyter_gpushare\nimport jax.numpy", START_UP_SECONDS)
    kernel.run(f"{attach('low')}held = jax.numpy.ones(1 << 28).block_until_ready()", START_UP_SECONDS)
    lab.wait_until(lambda: lab.status_of("low")["memory_used"] > GIB, "its array is counted")
    assert lab.status_of("low")["memory_used"] < 4 * GIB


@pytest.mark.parametrize(
    ("module", "gibibyte"),
    [("torch", "torch.ones(1 << 28, device='cuda')"), ("cupy", "cupy.ones(1 << 28, 'float32')")],
    ids=["torch", "cupy"],
)
def test_release_frees_a_failed_cells_arrays_and_the_cache(lab, module, gibibyte):
    require(module)
    kernel = lab.kernel("user")
    kernel.run(f"{attach('normal')}import {module}\nmine = {gibibyte}", START_UP_SECONDS)
    kernel.run(gibibyte)
    failed = kernel.wait(kernel.submit(f"def train():\n    batch = {gibibyte}\n    1 / 0\ntrain()"))
    assert failed.error_name == "ZeroDivisionError"
    assert "Released 2.0 GiB." in kernel.run("%gpushare release").stream
    assert kernel.evaluate("float(mine[-1])") == 1


def test_release_frees_a_model_and_its_optimizer_that_only_outputs_keep(lab):
    require("torch")
    kernel = lab.kernel("user")
    kernel.run(f"{attach('normal')}import torch\ntorch.ones(1, device='cuda').item()", START_UP_SECONDS)
    kernel.run("%gpushare release\nmodel = torch.nn.Linear(1 << 14, 1 << 14, bias=False)\nmodel.cuda()")
    kernel.run("torch.optim.Adam(model.parameters())", START_UP_SECONDS)
    kernel.run("torch.nn.Linear(2, 2)")
    assert "Released 1.0 GiB." in kernel.run("del model\n%gpushare release").stream
    assert kernel.evaluate("[type(each).__name__ for each in Out.values()]") == ["float", "Linear"]
