"""One training at a time on each GPU, among all the workers and workspaces of a machine."""

import gc
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from firemlops.errors import UserError
from firemlops.training.hardware import choose_device
from firemlops.training.progress import log_progress


def list_gpu_uuids(device: str, processes: int | None) -> list[str]:
    """Unlike indices, UUIDs are the same in every process. The list is empty on a CPU."""
    if choose_device(device) == "cpu":
        return []
    if (processes or 1) > (count := torch.cuda.device_count()):
        raise UserError(
            f"train.processes is {processes} in params.yaml, but torch finds {count} GPUs"
        )
    return [f"GPU-{torch.cuda.get_device_properties(i).uuid}" for i in range(processes or count)]


@contextmanager
def reserve_gpus(gpu_uuids: Sequence[str]) -> Iterator[None]:
    with ExitStack() as stack:
        for gpu_uuid in sorted(gpu_uuids):  # a fixed order prevents deadlock
            lock = FileLock(Path(tempfile.gettempdir(), f"firemlops-{gpu_uuid}.lock"), mode=0o666)
            try:
                stack.enter_context(lock.acquire(timeout=0))
            except Timeout:
                log_progress(f"Waiting for another training to release {gpu_uuid}.")
                stack.enter_context(lock)
        yield
        if gpu_uuids:  # later stages run in this process, while another training takes the GPU
            gc.collect()
            torch.cuda.empty_cache()
