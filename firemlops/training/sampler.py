"""Which images each optimiser step takes, and the seed of their augmentation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from firemlops.training.distributed import DistributedContext


class StepPlan(NamedTuple):
    micro_batches: list[np.ndarray]  # this process's image indices, for each forward pass
    seed: tuple[int, int]  # the training's seed, and the epoch
    mosaic_probability: float


@dataclass
class StepSampler:
    """The result depends only on `seed` and `epoch`, so that a resumed training repeats exactly."""

    image_count: int
    batch_size: int  # over all processes
    micro_batch_size: int
    seed: int
    context: DistributedContext
    epoch: int = 0
    mosaic_probability: float = 0.0

    def __len__(self) -> int:
        return math.ceil(self.image_count / self.batch_size)

    def __iter__(self) -> Iterator[StepPlan]:
        seed, rank, world_size = (self.seed, self.epoch), self.context.rank, self.context.world_size
        order = np.random.default_rng(seed).permutation(self.image_count)
        for start in range(0, self.image_count, self.batch_size):
            batch = order[start : start + self.batch_size]
            # DDP needs a gradient from every process, so a very short last batch repeats images.
            indices = np.resize(batch, max(len(batch), world_size))[rank::world_size]
            micro_batches = np.array_split(indices, math.ceil(len(indices) / self.micro_batch_size))
            yield StepPlan(micro_batches, seed, self.mosaic_probability)
