"""Runs a training in this process, or in one process for each GPU."""

import gc
import pickle
import tempfile
from dataclasses import replace
from pathlib import Path

from torch.multiprocessing.spawn import ProcessException, spawn

from firemlops.core.files import write_atomically
from firemlops.errors import UserError
from firemlops.models.network import Network
from firemlops.training.distributed import DistributedContext, join_process_group
from firemlops.training.gpus import list_gpu_uuids, reserve_gpus
from firemlops.training.hardware import configure_process
from firemlops.training.job import Job
from firemlops.training.memory import is_out_of_memory
from firemlops.training.progress import EpochResult, log_progress
from firemlops.training.trainer import Trainer

TrainingResult = tuple[Network, list[EpochResult]]


def train(job: Job, title: str) -> TrainingResult:
    """The network as it was after its best epoch on val, and every epoch's result.

    When memory runs out, it restarts from the checkpoint with half the images in a forward pass.
    """
    gpu_uuids = list_gpu_uuids(job.device, job.processes)
    world_size = job.processes or len(gpu_uuids) or 1
    with reserve_gpus(gpu_uuids):
        while True:
            try:
                if world_size > 1:
                    return _train_distributed(job, title, world_size, gpu_uuids)
                return _train_in_process(job, title, DistributedContext())
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if job.get_micro_batch_size(world_size) == 1:
                    raise UserError(
                        f"the {title} does not fit in the GPU's memory even with one image at a "
                        f"time: lower train.imgsz ({job.spec.imgsz}) in params.yaml"
                    ) from error
            gc.collect()  # the error's traceback held the failed attempt's tensors
            job = replace(job, accumulation_steps=2 * job.accumulation_steps)
            log_progress(
                f"Out of memory. The {title} continues with "
                f"{job.get_micro_batch_size(world_size)} images for each GPU."
            )


def _train_in_process(job: Job, title: str, context: DistributedContext) -> TrainingResult:
    with (
        configure_process(context.core_count),
        tempfile.TemporaryDirectory(prefix="firemlops-") as directory,
    ):
        return Trainer(job, title, context, Path(directory)).train()


def _train_distributed(
    job: Job, title: str, world_size: int, gpu_uuids: list[str]
) -> TrainingResult:
    with tempfile.TemporaryDirectory(prefix="firemlops-") as directory_name:
        directory = Path(directory_name)
        # Through a file: as an argument, the processes would share the weights' memory.
        (directory / "job").write_bytes(pickle.dumps(job))
        try:
            spawn(_run_rank, (world_size, gpu_uuids, title, directory), world_size)
        except ProcessException:
            if (directory / "error").exists():
                raise pickle.loads((directory / "error").read_bytes()) from None
            raise
        return pickle.loads((directory / "result").read_bytes())


def _run_rank(
    rank: int, world_size: int, gpu_uuids: list[str], title: str, directory: Path
) -> None:
    context = DistributedContext(rank, world_size)
    try:
        with join_process_group(
            context, directory / "store", gpu_uuids[rank] if gpu_uuids else None
        ):
            job = pickle.loads((directory / "job").read_bytes())
            result = _train_in_process(job, title, context)
            if context.is_main_process:
                (directory / "result").write_bytes(pickle.dumps(result))
    except Exception as error:
        # The other ranks then fail too, with errors that would hide this one.
        if isinstance(error, UserError) or is_out_of_memory(error):
            write_atomically(directory / "error", pickle.dumps(error))
        raise
