"""The time and memory that it takes to start a training's loader workers, by start method."""

import multiprocessing
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from itertools import islice
from pathlib import Path

import psutil

from benchmarks.commands import measure_command
from benchmarks.experiment import open_experiment
from benchmarks.tables import print_table
from firemlops.stages.fit import get_role_settings
from firemlops.training.dataset import TrainingDataset, create_loader
from firemlops.training.distributed import DistributedContext
from firemlops.training.image_cache import ImageCache
from firemlops.training.job import create_job
from firemlops.training.sampler import StepSampler
from firemlops.workspace.scaffold import load_preset_params

METHODS, BATCH_SIZE = ("fork", "forkserver", "preloaded-forkserver"), 16


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="a labelled dataset with train, val and test")
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--method", choices=METHODS, help="by default each, in its own process")


def run_benchmark(options: Namespace) -> None:
    if options.method:
        print(*measure_start(options.data, options.method, options.workers), sep="\t")
        return
    command = [sys.executable, "-m", "benchmarks", "loader_workers", options.data]
    command += ["--workers", options.workers, "--method"]
    rows = [measure_command(*command, method).stdout.strip().split("\t") for method in METHODS]
    print_table(["Start method", "Time to the first batches", "Private memory"], rows)


def measure_start(dataset: Path, method: str, worker_count: int) -> list[str]:
    multiprocessing.set_start_method(method.removeprefix("preloaded-"), force=True)
    with (
        tempfile.TemporaryDirectory() as directory,
        open_experiment(dataset, Path(directory)) as experiment,
    ):
        records = experiment.data.train
        job = create_job(get_role_settings(load_preset_params("cpu"), "student"), experiment.data)
        images = ImageCache(records, Path(), job.spec.imgsz, max_bytes=2**32)
        sampler = StepSampler(len(records), BATCH_SIZE, BATCH_SIZE, 0, DistributedContext())
        training_dataset = TrainingDataset(records, images, job.spec, job.recipe)
        loader = create_loader(training_dataset, sampler, worker_count)
        if method == "forkserver":
            multiprocessing.set_forkserver_preload([])
        start_time = time.perf_counter()
        list(islice(loader, worker_count))
        seconds = time.perf_counter() - start_time
        children = psutil.Process().children(recursive=True)
        private_bytes = sum(child.memory_full_info().uss for child in children)
    return [method, f"{seconds:.1f} s", f"{private_bytes / 1e9:.1f} GB"]
