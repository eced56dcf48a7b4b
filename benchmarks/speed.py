"""JPEG files and video to boxes, against Ultralytics' `predict` on YOLO26n's exports.

All run in this process, interleaved, at one input size and with every core. Unless `--peer` names
trained weights, the peer detects nothing and so spends no time on boxes.
"""

import shutil
import statistics
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from benchmarks.experiment import open_experiment, score_results
from benchmarks.tables import format_scores, print_table
from firemlops import Detector
from firemlops.core.images import find_images
from firemlops.data.catalog.records import Record
from firemlops.evaluation.matching import detect_and_match
from firemlops.inference.frame_processor import FrameProcessor
from firemlops.inference.input_sources import find_input_sources
from firemlops.inference.letterbox import letterbox_image
from firemlops.inference.source_runner import process_sources
from firemlops.training.onnx_export import serialise_model

ROUND_COUNT, PASS_COUNT, IMAGE_COUNT = 7, 3, 60
PAUSE_SECONDS = 0.5  # the peer's threads spin briefly after their last call
Predict = Callable[..., Any]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an ONNX file that firemlops exported")
    parser.add_argument("images", type=Path, help="a directory of JPEG frames of one size")
    parser.add_argument("more", type=Path, nargs="*", help="further directories, and videos")
    parser.add_argument("--data", type=Path, help="a labelled dataset, to count missed small fires")
    parser.add_argument("--peer", type=Path, help="YOLO26n's trained .pt file")


def run_benchmark(options: Namespace) -> None:
    model, images = Detector(options.model), find_images(options.images)[:IMAGE_COUNT]
    rows, test = [], []
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if options.data:
            with open_experiment(options.data, directory / "data") as experiment:
                test = experiment.test
        load_peer = partial(export_peer, options.peer, model.classes, directory)
        calibration = str(write_calibration_set(images, directory))
        for imgsz in sorted({320, 640, model.imgsz}):
            detectors = load_detectors(options.model, imgsz)
            onnx_peer = load_peer(format="onnx", imgsz=imgsz)
            # The fastest peer gets our rectangle; an export is square by default.
            shape = list(letterbox_image(images[0], imgsz).pixels.shape[:2])
            int8_peer = load_peer(format="openvino", imgsz=shape, quantize=8, data=calibration)
            predictors = [*(detector.predict for detector in detectors), onnx_peer, int8_peer]
            *seconds, onnx_seconds, int8_seconds = time_single_images(predictors, images)
            rows.append(format_row("One file", imgsz, "ONNX", seconds, onnx_seconds))
            rows.append(format_row("One file", imgsz, "OpenVINO INT8", seconds, int8_seconds))
            for source in [options.images, *options.more] if imgsz == model.imgsz else ():
                *seconds, onnx_seconds = time_source(detectors, onnx_peer, source)
                rows.append(format_row(source.name, imgsz, "ONNX", seconds, onnx_seconds))
            if test:
                rows.append(["Test", imgsz, "", *(format_accuracy(d, test) for d in detectors)])
    print_table(["Input", "Px", "YOLO26n", *(detector.provider for detector in detectors)], rows)


def export_peer(
    weights: Path | None, classes: list[str], directory: Path, **export: Any
) -> Predict:
    import torch
    from ultralytics import YOLO
    from ultralytics.nn.tasks import DetectionModel
    from ultralytics.utils import DEFAULT_CFG_DICT

    # Ultralytics' OpenVINO export calls this function, which torch 2.16 no longer exports.
    torch.jit.trace = torch.jit._trace.trace
    model = YOLO(weights or "yolo26n.yaml")
    if not weights:
        model.model = DetectionModel("yolo26n.yaml", nc=len(classes), verbose=False)
        model.model.args, model.model.task = dict(DEFAULT_CFG_DICT), "detect"
    model.model.pt_path = str(Path(tempfile.mkdtemp(dir=directory), "yolo26n.pt"))
    exported = YOLO(model.export(verbose=False, **export), task="detect")
    return partial(exported.predict, imgsz=export["imgsz"], verbose=False)


def write_calibration_set(images: Sequence[Path], directory: Path) -> Path:
    """Copies the images, since Ultralytics writes a cache beside them."""
    from ultralytics.data import utils

    utils.check_font = lambda _: None  # it would be downloaded
    (directory / "images").mkdir()
    for image in images[:16]:
        shutil.copy(image, directory / "images")
    (directory / "data.yaml").write_text(f"path: {directory}\ntrain: images\nval: images\nnc: 2\n")
    return directory / "data.yaml"


def load_detectors(model: Path, imgsz: int) -> list[Detector]:
    """`model` at `imgsz`, with the default runtime and with OpenVINO."""
    info = Detector(model).info.model_copy(update={"imgsz": imgsz})
    content = serialise_model(onnx.load(model), info)
    return [Detector(content), Detector(content, runtime="openvino")]


def time_single_images(predictors: Sequence[Predict], images: Sequence[Path]) -> list[float]:
    """Each predictor's median seconds from a file to its boxes."""
    seconds: list[list[float]] = [[] for _ in predictors]
    for _ in range(ROUND_COUNT):
        for predict, times in zip(predictors, seconds, strict=True):
            time.sleep(PAUSE_SECONDS)
            predict(images[0])
            for image in images:
                start_time = time.perf_counter()
                predict(image)
                times.append(time.perf_counter() - start_time)
    return list(map(statistics.median, seconds))


def time_source(detectors: Sequence[Detector], peer: Predict, source: Path) -> list[float]:
    """Median seconds a frame over whole passes. `detectors` run as in `detect`, with its alarms."""

    def run_detect(detector: Detector) -> int:
        alarms: list[bool] = []
        sinks = [lambda report: alarms.append(report.result.alarm)]
        process_sources(
            find_input_sources(str(source)), FrameProcessor(detector), 0, None, sinks, print, print
        )
        return len(alarms)

    passes = [partial(run_detect, detector) for detector in detectors]
    passes.append(partial(lambda: sum(1 for _ in peer(source, stream=True))))
    seconds: list[list[float]] = [[] for _ in passes]
    for _ in range(PASS_COUNT):
        for run_pass, times in zip(passes, seconds, strict=True):
            time.sleep(PAUSE_SECONDS)
            start_time, frame_count = time.perf_counter(), run_pass()
            times.append((time.perf_counter() - start_time) / frame_count)
    return list(map(statistics.median, seconds))


def format_accuracy(detector: Detector, test: Sequence[Record]) -> str:
    scores = score_results(list(detect_and_match(detector, test, Path())), detector.thresholds)
    return f"AP50 {scores['ap50']:.3f}, small fires missed {format_scores(scores)[-1]}"


def format_row(
    title: str, imgsz: int, peer_name: str, seconds: Sequence[float], peer_seconds: float
) -> list[object]:
    cells = (f"{1000 * each:.2f} ms ({peer_seconds / each:.1f}x)" for each in seconds)
    return [title, imgsz, f"{1000 * peer_seconds:.2f} ms, {peer_name}", *cells]
