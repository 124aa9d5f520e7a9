"""The code that the kernels run. Weights and data are random, so nothing is downloaded."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from textwrap import indent


@dataclass(frozen=True)
class Workload:
    name: str
    imports: str
    """Must not start CUDA: it runs before the kernel attaches or its MPS daemon exists."""
    setup: str
    work: str
    """A foreground's whole cell, ending with its result read back; or one step of a background."""

    @property
    def warm_up(self) -> str:
        return "\n".join(["torch.manual_seed(0)", self.setup, *[self.work] * 3, "torch.cuda.synchronize()"])


TORCH = "import torch"
RESNET = "import torch\nfrom torchvision.models import resnet50"
GPT2 = "import torch\nfrom transformers import GPT2Config, GPT2LMHeadModel"

EXPLORE = Workload(
    "explore",
    TORCH,
    setup='table = torch.randn(8192, 8192, device="cuda")',
    work="sum(table.sum().item() for _ in range(200))",
)

INFER = Workload(
    "infer",
    RESNET,
    setup="""
with torch.device("cuda"):
    model = resnet50().eval()
    batches = torch.randn(5, 16, 3, 224, 224)
""",
    work="""
with torch.inference_mode():
    labels = torch.cat([model(batch).argmax(1) for batch in batches]).tolist()
""",
)

GENERATE = Workload(
    "generate",
    GPT2,
    setup="""
with torch.device("cuda"):
    model = GPT2LMHeadModel(GPT2Config()).eval()
    prompt = torch.randint(50000, (1, 16))
    mask = torch.ones_like(prompt)
""",
    work="""
tokens = model.generate(
    prompt, attention_mask=mask, min_new_tokens=32, max_new_tokens=32, do_sample=False, pad_token_id=50256
)[0, 16:].tolist()
assert len(tokens) == 32
""",
)

RESNET_TRAINING = Workload(
    "resnet",
    RESNET,
    setup="""
with torch.device("cuda"):
    model = resnet50()
    images = torch.randn(128, 3, 224, 224)
    labels = torch.randint(1000, (128,))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
""",
    work="""
optimizer.zero_grad()
with torch.autocast("cuda", dtype=torch.bfloat16):
    loss = torch.nn.functional.cross_entropy(model(images), labels)
loss.backward()
optimizer.step()
""",
)

GPT2_TRAINING = Workload(
    "gpt2",
    GPT2,
    setup="""
with torch.device("cuda"):
    model = GPT2LMHeadModel(GPT2Config()).train()
    tokens = torch.randint(50000, (8, 1024))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
""",
    work="""
optimizer.zero_grad()
with torch.autocast("cuda", dtype=torch.bfloat16):
    loss = model(tokens, labels=tokens).loss
loss.backward()
optimizer.step()
""",
)

MATMUL = Workload(
    "matmul",
    TORCH,
    setup='left, right = torch.randn(2, 8192, 8192, device="cuda", dtype=torch.bfloat16)',
    work="product = left @ right",
)

FOREGROUNDS = {workload.name: workload for workload in (EXPLORE, INFER, GENERATE)}
BACKGROUNDS = {workload.name: workload for workload in (RESNET_TRAINING, GPT2_TRAINING, MATMUL)}
GROUP_FOREGROUNDS, GROUP_BACKGROUNDS = 2, 4


def group_extras(backgrounds: Sequence[Workload]) -> list[Workload]:
    """Copies that make up a group's number, the last background first: it takes least memory."""
    places = range(len(backgrounds) + 1, GROUP_BACKGROUNDS + 1)
    originals = itertools.cycle(reversed(backgrounds))
    return [
        replace(each, name=f"{each.name}#{place}") for place, each in zip(places, originals, strict=False)
    ]


def original_of(name: str) -> str:
    return name.partition("#")[0]


def endless_cell(background: Workload) -> str:
    """Repeat a step until interrupted. Events time the steps on the GPU, so the loop need never wait."""
    return f"""
import time

def mark():
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event

marks = [mark()]
marks[0].synchronize()
began = time.perf_counter()
try:
    while True:
{indent(background.work, " " * 8)}
        marks.append(mark())
except KeyboardInterrupt:
    torch.cuda.synchronize()
"""


# On Linux perf_counter is one clock for all processes. JSON, because IPython cuts long lists short.
STEP_TIMES = """
import json
json.dumps([began + marks[0].elapsed_time(event) / 1000 for event in marks])
"""
