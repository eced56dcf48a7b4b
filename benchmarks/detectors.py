"""Every detector, trained without a teacher by its own recipe, then exported, scored and timed.

On a CPU each gets the same wall time, at 320 px and batch 16. With CUDA each gets its paper's
whole schedule, input size and batch.
"""

import statistics
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from benchmarks.experiment import add_experiment_arguments, open_experiment
from benchmarks.tables import SCORE_TITLES, format_scores, print_table
from firemlops import Detector
from firemlops.models import zoo
from firemlops.models.network import Network
from firemlops.models.size import measure_size
from firemlops.training.onnx_export import DeployedNetwork
from firemlops.workspace.scaffold import load_preset_params
from firemlops.workspace.settings import Params

# At 320 px, two cores would not finish one epoch of VGG16.
CPU_IMGSZ = {"cam-vgg-ssd": 160}
BATCH_SIZES, TIMED_SECONDS = (1, 16), 3
Forward = Callable[[np.ndarray], object]


def add_arguments(parser: ArgumentParser) -> None:
    add_experiment_arguments(parser)
    parser.add_argument("--models", nargs="+", default=[*zoo.DETECTORS, "yolo26n"])
    parser.add_argument("--minutes", type=float, default=None if torch.cuda.is_available() else 10)


def run_benchmark(options: Namespace) -> None:
    default_directory = Path("outputs", f"models-{options.data.name}-{options.minutes or 'full'}")
    rows = []
    with open_experiment(options.data, options.out or default_directory) as experiment:
        for model in options.models:
            params, name = build_timed_params(model, options.minutes), Path(model).name
            network = experiment.train_network(name, params)
            scores, size = experiment.score_network(name, network, params), measure_size(network)
            forward = build_forward(network, experiment.get_onnx_path(name))
            speeds = [f"{measure_fps(forward, n, network.spec.imgsz):.0f}" for n in BATCH_SIZES]
            sizes = [f"{size['params'] / 1e6:.2f} M", f"{size['gflops']:.1f}"]
            steps = experiment.read_last_epoch(name)["steps"]
            rows.append(
                [f"`{name}`", size["imgsz"], steps, *format_scores(scores), *sizes, *speeds]
            )
    titles = ["Model", "Px", "Steps", *SCORE_TITLES, "Parameters", "GFLOPs"]
    print_table([*titles, *(f"FPS {batch_size}" for batch_size in BATCH_SIZES)], rows)


def build_timed_params(model: str, minutes: float | None) -> Params:
    train = {"imgsz": CPU_IMGSZ.get(model, 320), "batch": 16} if minutes else {"imgsz": "auto"}
    student = {"model": model, "epochs": "auto", "minutes": minutes}
    return load_preset_params("cpu").with_overrides(train=train, student=student)


def build_forward(network: Network, onnx_file: Path) -> Forward:
    """From pixels to raw boxes, both on the host: ONNX Runtime, or with CUDA eager FP32 torch."""
    if not torch.cuda.is_available():
        return Detector(onnx_file).run_network
    deployed = DeployedNetwork(network.create_fused_copy()).cuda().requires_grad_(False)
    return lambda images: [output.cpu() for output in deployed(torch.from_numpy(images).cuda())]


def measure_fps(forward: Forward, batch_size: int, imgsz: int) -> float:
    shape = (batch_size, imgsz, imgsz, 3)
    images = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    forward(images)
    seconds: list[float] = []
    while len(seconds) < 5 or sum(seconds) < TIMED_SECONDS:
        start_time = time.perf_counter()
        forward(images)
        seconds.append(time.perf_counter() - start_time)
    return batch_size / statistics.median(seconds)
