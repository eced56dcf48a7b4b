"""The memory that this process may still allocate, and the errors that mean it ran out."""

import shutil
from pathlib import Path

import psutil
import torch

# CUDA's libraries allocate outside torch, and report a failure as a plain RuntimeError.
_OUT_OF_MEMORY_MESSAGES = (
    "out of memory",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_INTERNAL_ERROR",
    "unable to find an engine",
)


def is_out_of_memory(error: Exception) -> bool:
    has_message = any(message in str(error) for message in _OUT_OF_MEMORY_MESSAGES)
    return isinstance(error, torch.OutOfMemoryError) or has_message


def get_cache_limit_bytes(is_shared: bool, filesystem_root: Path = Path("/")) -> int:
    """Half of the available memory. A cache that loader workers share must also fit /dev/shm."""
    limits = [psutil.virtual_memory().available]
    if is_shared:
        limits.append(shutil.disk_usage(filesystem_root / "dev/shm").free)
    membership_file = filesystem_root / "proc/self/cgroup"
    for line in membership_file.read_text().splitlines() if membership_file.exists() else ():
        if line.startswith("0::/"):  # cgroup v2: the limit of a container or a systemd unit
            cgroup = Path(line.removeprefix("0::/"))
            for ancestor in (cgroup, *cgroup.parents):
                limits += _read_headroom(filesystem_root / "sys/fs/cgroup" / ancestor)
    return min(limits) // 2


def _read_headroom(cgroup_directory: Path) -> list[int]:
    """Empty where the cgroup has no limit. The kernel reclaims the page cache, so it is free."""
    limit_file = cgroup_directory / "memory.max"
    if not limit_file.exists() or (limit := limit_file.read_text().strip()) == "max":
        return []
    usage = dict(map(str.split, (cgroup_directory / "memory.stat").read_text().splitlines()))
    return [int(limit) - int(usage["anon"]) - int(usage["shmem"])]
