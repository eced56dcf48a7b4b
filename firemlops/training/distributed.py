"""The processes that share one training by DDP, on GPUs or on a CPU."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from torch import distributed

from firemlops.core.environment import get_usable_core_count

PROCESS_GROUP_TIMEOUT = timedelta(hours=3)  # the other ranks wait while rank 0 validates


@dataclass(frozen=True)
class DistributedContext:
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    @property
    def core_count(self) -> int:
        return max(get_usable_core_count() // self.world_size, 1)

    def broadcast(self, value: float) -> float:
        """Returns rank 0's `value` in every process."""
        values = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(values)
        return values[0]


@contextmanager
def join_process_group(
    context: DistributedContext, store_path: Path, gpu_uuid: str | None
) -> Iterator[None]:
    """Each process sees only its own GPU, and so trains as it would alone."""
    if gpu_uuid:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu_uuid
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    distributed.init_process_group(
        "nccl" if gpu_uuid else "gloo",
        store=distributed.FileStore(str(store_path), context.world_size),
        rank=context.rank,
        world_size=context.world_size,
        timeout=PROCESS_GROUP_TIMEOUT,
    )
    yield
    distributed.barrier()
    distributed.destroy_process_group()
