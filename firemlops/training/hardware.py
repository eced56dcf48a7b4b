"""The device, and the precision, memory layout and threads that are fastest on it."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from firemlops.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def choose_device(requested_device: str) -> str:
    if requested_device == "cuda" and not torch.cuda.is_available():
        raise UserError("train.device is 'cuda' in params.yaml, but torch finds no CUDA GPU")
    return "cuda" if requested_device != "cpu" and torch.cuda.is_available() else "cpu"


def choose_worker_count(device: torch.device, core_count: int) -> int:
    """No loader workers on a CPU, where the network needs every core and loading is cheap."""
    return min(core_count - 1, 14) if device.type == "cuda" else 0


def create_autocast(device: torch.device) -> torch.autocast:
    """bfloat16 on a GPU that has it natively. Unlike float16, it needs no loss scaling."""
    enabled = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16 if enabled else None, enabled)


def move_to_device[ModuleT: nn.Module](module: ModuleT, device: torch.device) -> ModuleT:
    return module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def convert_to_input(pixels: Tensor, device: torch.device) -> Tensor:
    """From uint8 (n, height, width, channels) to floats in 0..1, which are then channels-last."""
    return pixels.to(device).permute(0, 3, 1, 2).float().div_(255)


@contextmanager
def configure_process(core_count: int) -> Iterator[None]:
    """Tunes threads and the allocator for training, then frees memory for the later stages."""
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(min(core_count, 16))
    # By default glibc returns each large activation to the kernel, and faults it in next step.
    _set_malloc_thresholds(mmap_bytes=2**30, trim_bytes=2**31 - 1)
    try:
        yield
    finally:
        torch.cuda.empty_cache()
        torch.set_num_threads(previous_thread_count)
        _set_malloc_thresholds(mmap_bytes=2**25, trim_bytes=2**26)  # glibc's own upper limits


def _set_malloc_thresholds(mmap_bytes: int, trim_bytes: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, mmap_bytes)
        libc.mallopt(_M_TRIM_THRESHOLD, trim_bytes)
        libc.malloc_trim(0)
