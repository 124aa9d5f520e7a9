"""A student's notebook in PyTorch. It is imported in kernels."""

from __future__ import annotations

import copy
import hashlib
import itertools
from collections.abc import Iterator

import torch
from torch import nn

DEVICE = "cuda"
FEATURES, HIDDEN, CLASSES, BATCH, SHARDS = 1024, 2048, 10, 2048, 16
ROW_BYTES = 4 * FEATURES
LEARNING_RATE = 0.01


class Student:
    """A model and a data set of random numbers, which together take `size` bytes and never change."""

    def __init__(self, size: int, seed: int) -> None:
        torch.manual_seed(seed)
        with torch.device(DEVICE):
            self._model = nn.Sequential(
                nn.Linear(FEATURES, HIDDEN),
                nn.ReLU(),
                nn.Linear(HIDDEN, HIDDEN),
                nn.ReLU(),
                nn.Linear(HIDDEN, CLASSES),
            )
            rows = (size - sum(weights.nbytes for weights in self._model.parameters())) // ROW_BYTES
            if rows < BATCH:
                raise ValueError(f"{size} bytes cannot hold the model and one batch.")
            shards = min(SHARDS, rows // BATCH)
            self._shards = [torch.randn(rows // shards, FEATURES) for _ in range(shards)]
        self._batches = itertools.cycle(
            batch for shard in self._shards for batch in shard.split(BATCH) if len(batch) == BATCH
        )

    def evaluate(self, batches: int) -> int:
        """The short cell. It reads each batch's score back, as a loop that counts right answers does."""
        with torch.no_grad():
            return sum(
                int((self._model(inputs).argmax(dim=1) == labels).sum())
                for inputs, labels in self._labelled(batches)
            )

    def train(self, batches: int) -> float:
        """The long cell, which tunes a copy of the model."""
        model = copy.deepcopy(self._model)
        for inputs, labels in self._labelled(batches):
            model.zero_grad()
            loss = nn.functional.cross_entropy(model(inputs), labels)
            loss.backward()
            # By hand: a first optimiser imports much of PyTorch, which takes each kernel seconds.
            with torch.no_grad():
                for weights in model.parameters():
                    weights.sub_(weights.grad, alpha=LEARNING_RATE)
        return float(loss.detach())

    def checksum(self) -> str:
        """Of every byte, row by row, so that rows which come back in each other's places are noticed."""
        found = hashlib.sha256()
        for tensor in (*self._model.parameters(), *self._shards):
            found.update(tensor.detach().view(torch.int64).sum(dim=-1).cpu().numpy().tobytes())
        return found.hexdigest()[:16]

    def _labelled(self, count: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for batch in itertools.islice(self._batches, count):
            yield batch, batch[:, :CLASSES].argmax(dim=1)
