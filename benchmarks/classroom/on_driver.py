"""A student's notebook in driver calls, for the simulator and for a GPU without PyTorch."""

from __future__ import annotations

import hashlib
import itertools
import random

from benchmarks.common.sizes import GRANULE
from jupyter_gpushare.simulator.program import Gpu

MOST_SHARDS = 8
BATCH_BYTES, BATCH_SECONDS = 4096, 0.001


class Student:
    """Shards of random bytes, which together take `size` bytes and never change."""

    def __init__(self, size: int, seed: int) -> None:
        self._gpu, draws = Gpu(), random.Random(seed)
        shards = min(MOST_SHARDS, size // GRANULE)
        self._shard_size = size // shards // GRANULE * GRANULE
        self._shards = [self._gpu.allocate(self._shard_size) for _ in range(shards)]
        self._pieces = [shard + at for shard in self._shards for at in range(0, self._shard_size, GRANULE)]
        for piece in self._pieces:
            self._gpu.write(piece, draws.randbytes(GRANULE))
        self._batches = itertools.cycle(self._pieces)

    def evaluate(self, batches: int) -> int:
        activations, score = self._gpu.allocate(GRANULE), 0
        for batch in itertools.islice(self._batches, batches):
            self._gpu.spin(BATCH_SECONDS)
            score += self._gpu.read(batch, BATCH_BYTES)[0]
        self._gpu.free(activations)
        return score

    def train(self, batches: int) -> None:
        for _ in range(batches):
            self._gpu.spin(BATCH_SECONDS)
        self._gpu.synchronize()

    def checksum(self) -> str:
        found = hashlib.sha256()
        for piece in self._pieces:
            found.update(self._gpu.read(piece, GRANULE))
        return found.hexdigest()[:16]
