"""Scores and times exported ONNX files. Every reported metric is computed here."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from firemlops.core.files import compute_file_sha256
from firemlops.data.catalog.records import Record
from firemlops.evaluation.matching import ImageResult, detect_and_match
from firemlops.evaluation.metrics import Scores, score_slices, summarise_scores
from firemlops.evaluation.settings import EvaluateSettings
from firemlops.evaluation.speed import measure_single_thread_fps, measure_speed
from firemlops.inference.detector import Detector


@dataclass(frozen=True, eq=False)
class ModelEvaluation:
    metrics: dict[str, Any]
    scores: Scores
    results: list[ImageResult]
    thresholds: dict[str, float]


def evaluate_models(
    files: Sequence[Path], records: Sequence[Record], root: Path, settings: EvaluateSettings
) -> list[ModelEvaluation]:
    """Score each model file on `records`, and time them interleaved."""
    detectors = [Detector(file) for file in files]
    all_results = [list(detect_and_match(detector, records, root)) for detector in detectors]
    image_paths = [root / record.path for record in records]
    speeds = measure_speed(detectors, image_paths, settings.timed_frames)
    single_thread_fps = measure_single_thread_fps(files, image_paths, settings.timed_frames)
    evaluations = []
    for index, (detector, results) in enumerate(zip(detectors, all_results, strict=True)):
        scores = score_slices(results, detector.thresholds, settings.small_area)
        metrics = summarise_scores(scores) | speeds[index]
        metrics |= {
            "fps_one_thread": single_thread_fps[index],
            "size_mb": files[index].stat().st_size / 1e6,
            "params": detector.info.params,
            "gflops": detector.info.gflops,
            "onnx_sha256": compute_file_sha256(files[index]),
        }
        evaluations.append(ModelEvaluation(metrics, scores, results, detector.thresholds))
    return evaluations
