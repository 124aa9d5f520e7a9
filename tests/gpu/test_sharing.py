"""Memory that other GPUs and processes use. Each test takes two GPUs where there are several."""

import socket

import pytest

from tests.gpu.lab import START_UP_SECONDS, attach, require

pytestmark = pytest.mark.gpu

MOST_GPUS = 2

DATA_PARALLEL = """
import copy, torch
torch.manual_seed(0)
# Each weight, and each GPU's part of the batch, is large enough to be remapped.
alone = torch.nn.Linear(2048, 2048).cuda()
spread = torch.nn.DataParallel(copy.deepcopy(alone))
batch = torch.randn(1024, 2048, device="cuda")

def compare():
    for model in (alone, spread):
        model.zero_grad()
        model(batch).square().sum().backward()
    torch.testing.assert_close(spread.module.weight.grad, alone.weight.grad, rtol=1e-3, atol=0.1)
    return len(spread.device_ids)
"""
ALL_REDUCE = """
import os, pathlib, torch
import torch.distributed as dist
from torch.cuda import nccl
dist.init_process_group("nccl", init_method=f"file://{os.getcwd()}/store", rank=0, world_size=1)
parts = [torch.ones(1 << 22, device=f"cuda:{gpu}") for gpu in range(torch.cuda.device_count())]

def reduce():
    dist.all_reduce(parts[0])
    nccl.all_reduce(parts)
    return [part.unique().tolist() for part in parts]
"""
RANK = """
import ctypes, os, torch
import torch.distributed as dist

gpu = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(gpu)
dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2048, 2048).cuda(), device_ids=[gpu])
model(torch.full((1, 2048), rank + 1.0, device="cuda")).sum().backward()
# The mean over the ranks.
assert model.module.weight.grad.unique().tolist() == [(world + 1) / 2]
assert hasattr(ctypes.CDLL("libcuda.so.1"), "gpushare_join")
dist.destroy_process_group()
print(f"rank {rank} of {world} agrees")
"""
RECEIVER = """
import torch

def add_one(tensor):
    tensor += 1
    torch.cuda.synchronize()

def serve(inbox, outbox):
    names = {"torch": torch}
    for expression, names["given"] in iter(inbox.get, None):
        try:
            answer = eval(expression, names)
        except Exception as error:
            answer = repr(error)
        names["given"] = None
        torch.cuda.synchronize()
        outbox.put(answer)
"""
SEND = f"""
import pathlib, time, torch
pathlib.Path("receiver.py").write_text({RECEIVER!r})
import receiver
spawning = torch.multiprocessing.get_context("spawn")
tensor = torch.ones(1 << 20, device="cuda")
torch.cuda.synchronize()

def send():
    child = spawning.Process(target=receiver.add_one, args=(tensor,), daemon=True)
    child.start()
    child.join(90)
    return child.exitcode, tensor.unique().tolist()
"""
# Each tensor is too large to lie in another's segment of PyTorch's cache.
WORKERS = """
def start_worker(method):
    context = torch.multiprocessing.get_context(method)
    inbox, outbox = context.Queue(), context.Queue()
    context.Process(target=receiver.serve, args=(inbox, outbox), daemon=True).start()

    def ask(expression, given=None):
        torch.cuda.synchronize()
        inbox.put((expression, given))
        return outbox.get(timeout=90)

    return ask

first, second = start_worker("spawn"), start_worker("forkserver")
shared, private = (torch.ones(8 << 20, device="cuda") for _ in range(2))
value = lambda tensor: tensor.unique().tolist()
"""
OPEN_WITH_NO_GATE = """
import ctypes
from jupyter_gpushare.simulator.program import Gpu
class Handle(ctypes.Structure): _fields_ = [("raw", ctypes.c_ubyte * 64)]
gpu = Gpu()
result = gpu.cuda.cuIpcOpenMemHandle_v2(ctypes.byref(ctypes.c_uint64()), Handle.from_buffer_copy(%r), 1)
gpu.write(place := gpu.allocate(4), b"fine")
result != 0, gpu.read(place, 4)
"""
EXPORT = """
import ctypes
from jupyter_gpushare.simulator.program import Gpu
gpu, handle = Gpu(), ctypes.create_string_buffer(64)
gpu.call("cuIpcGetMemHandle", handle, ctypes.c_uint64(gpu.allocate(4 << 20)))
handle.raw
"""


@pytest.fixture
def lab(lab):
    require("torch")
    for name in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        lab.env.pop(name, None)
    lab.env.update(NCCL_DEBUG="WARN", NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    return lab


def on_several_gpus(lab):
    """An attached kernel, and how many GPUs it has."""
    kernel = lab.kernel("several")
    gpus = [str(gpu["index"]) for gpu in lab.status()["gpus"][:MOST_GPUS]]
    kernel.run(f"%load_ext jupyter_gpushare\n%gpushare attach --gpu {','.join(gpus)}")
    return kernel, len(gpus)


def park(lab, kernel):
    said = kernel.run("%gpushare park").stream
    assert lab.status_of("normal")["memory_parked"] >= 16 << 20, said


def test_data_parallel_before_and_after_a_park(lab):
    kernel, gpus = on_several_gpus(lab)
    assert kernel.evaluate(f"{DATA_PARALLEL}\ncompare()", START_UP_SECONDS) == gpus
    park(lab, kernel)
    assert kernel.evaluate("compare()") == gpus


def test_nccl_works_and_keeps_the_kernel_from_being_parked_unasked(lab):
    kernel, gpus = on_several_gpus(lab)
    assert kernel.evaluate(f"{ALL_REDUCE}\nreduce()", START_UP_SECONDS) == [[gpus]] * gpus
    park(lab, kernel)
    assert kernel.evaluate("reduce()") == [[gpus * gpus]] * gpus
    # Linked into PyTorch, its calls cannot be told from PyTorch's.
    if kernel.evaluate("'/libnccl' in pathlib.Path('/proc/self/maps').read_text()"):
        assert lab.status_of("normal")["stays_resident"] == "it uses NCCL"
    kernel.run("dist.destroy_process_group()")


def test_torchrun(lab):
    kernel, gpus = on_several_gpus(lab)
    script = lab.folder("script") / "rank.py"
    script.write_text(RANK)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--nproc-per-node {gpus} --master-addr 127.0.0.1 --master-port {port}"
    cell = kernel.run(f"import sys\n!{{sys.executable}} -m torch.distributed.run {options} {script}", 120)
    assert kernel.evaluate("_exit_code") == 0, cell.stream
    assert cell.stream.count(f"of {gpus} agrees") == gpus, cell.stream


def test_tensors_are_sent_both_ways_and_between_workers_across_parks(lab):
    kernel = lab.kernel("sender")
    kernel.run(attach("normal") + SEND + WORKERS, START_UP_SECONDS)
    kept = "first('(kept := given).add_(1).unique().tolist()', shared), value(shared)"
    assert kernel.evaluate(kept, START_UP_SECONDS) == ([2], [2])
    kernel.run("theirs = first('(own := torch.ones(8 << 20, device=0))'); theirs += 10")
    assert kernel.evaluate("first('own.unique().tolist()')") == [11]
    assert lab.status_of("normal")["stays_resident"] is None

    park(lab, kernel)
    assert kernel.evaluate("first('kept.add_(1).mul(own).unique().tolist()')") == [33]
    assert kernel.evaluate("value(shared), value(theirs), value(private)") == ([3], [11], [1])

    # The handle is made first and opened after a park, by a sibling of its sender.
    pickling = "__import__('multiprocessing').reduction.ForkingPickler.dumps"
    kernel.run(f'sent = first("bytes({pickling}(late := torch.ones(8 << 20, device=0)))")')
    park(lab, kernel)
    opening = "second(\"__import__('pickle').loads(given).add_(4).unique().tolist()\", sent)"
    assert kernel.evaluate(opening, START_UP_SECONDS) == [5]
    assert kernel.evaluate("first('late.unique().tolist()')") == [5]


def test_a_receiver_with_no_gate_gets_an_error_and_goes_on(lab):
    handle = lab.kernel("sender").evaluate(attach("normal") + EXPORT, START_UP_SECONDS)
    assert lab.kernel("plain").evaluate(OPEN_WITH_NO_GATE % handle, START_UP_SECONDS) == (True, b"fine")


def test_sending_a_tensor_works_under_no_park(lab):
    kernel = lab.kernel("sender")
    kernel.run(attach("normal", "--no-park") + SEND, START_UP_SECONDS)
    assert kernel.evaluate("send()", START_UP_SECONDS) == (0, [2])
