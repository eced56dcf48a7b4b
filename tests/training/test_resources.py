"""Devices, GPU locks and checkpoint files."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from firemlops.errors import UserError
from firemlops.training.checkpoint import Checkpoint
from firemlops.training.gpus import reserve_gpus
from firemlops.training.hardware import choose_device


def test_a_gpu_runs_one_training_at_a_time(tmp_path):
    first, second, order = f"{tmp_path.name}-0", f"{tmp_path.name}-1", []

    def train_on(*gpu_uuids):
        with reserve_gpus(gpu_uuids):
            order.append(gpu_uuids)

    with ThreadPoolExecutor() as pool, reserve_gpus([first]):
        waiting = pool.submit(train_on, second, first)
        pool.submit(train_on, second).result(30)
        assert not waiting.done()
    assert order == [(second,), (second, first)]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_asking_for_cuda_without_it_fails_at_once():
    assert choose_device("auto") == "cpu"
    with pytest.raises(UserError, match="no CUDA GPU"):
        choose_device("cuda")


def test_a_missing_outdated_or_truncated_checkpoint_is_ignored(tmp_path):
    checkpoint = Checkpoint(tmp_path / "checkpoint.pt", "inputs")
    assert checkpoint.read() is None
    checkpoint.write({"seconds": 1})
    assert checkpoint.read() == {"seconds": 1}
    assert Checkpoint(checkpoint.path, "other inputs").read() is None
    checkpoint.path.write_bytes(checkpoint.path.read_bytes()[:100])
    assert checkpoint.read() is None
