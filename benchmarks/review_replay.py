"""Trains, reviews and scores one seed of the review benchmark, and caches each result on disk."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.experiment import Experiment, score_results
from firemlops import Detector
from firemlops.core.files import compute_json_digest, read_json, write_json
from firemlops.curation.mining import convert_to_boxes
from firemlops.curation.predictions import PredictionCache, open_prediction_cache
from firemlops.data.catalog.builder import apply_verdict
from firemlops.data.catalog.records import Record
from firemlops.data.catalog.verdicts import ReviewAnnotation
from firemlops.evaluation.matching import ImageResult, detect_and_match, get_alarm_mask
from firemlops.models import zoo
from firemlops.stages.fit import get_role_settings
from firemlops.training.job import TrainingData, create_job
from firemlops.training.launch import train
from firemlops.training.onnx_export import export_network
from firemlops.training.roles import repeat_hard_examples
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.embeddings import open_embedding_cache
from firemlops.workspace.settings import Params

BATCH_SIZE, EPOCH_COUNT, FIXED_RECALL = 16, 2, 0.85


@dataclass
class ReviewReplay:
    experiment: Experiment
    params: Params
    scored: Sequence[Record]
    seed: int
    step_count: int

    def __post_init__(self) -> None:
        self.directory = self.experiment.output_directory
        self.embed = open_embedding_cache(
            Workspace(self.directory.resolve())
        ).compute_content_vectors

    def shuffle_records(self, records: Sequence[Record]) -> list[Record]:
        order = np.random.default_rng(self.seed).permutation(len(records))
        return [records[index] for index in order]

    def train_model(self, records: Sequence[Record], start: Path | None, step_count: int) -> Path:
        """Returns the ONNX file. Its weights are beside it."""
        repeated = repeat_hard_examples(records, self.params.train.hard_repeats)
        labels = sorted((record.sha256, record.boxes) for record in repeated)
        key = [labels, start and start.name, step_count, self.seed, self.params.train.imgsz]
        file = self.directory / f"{compute_json_digest(key)[:16]}.onnx"
        if not file.exists():
            epoch_size = step_count * BATCH_SIZE // EPOCH_COUNT
            epoch = list(islice(cycle(self.shuffle_records(repeated)), epoch_size))
            data = TrainingData(Path(), epoch, self.experiment.data.val)
            job = create_job(get_role_settings(self.params, "student"), data)
            parent = zoo.load_network(start.with_suffix(".pt")) if start else None
            network, _ = train(replace(job, start=parent, seed=self.seed), "student")
            zoo.save_network(network, file.with_suffix(".pt"))
            file.write_bytes(export_network(network, data.val, data.root, self.params.export))
        return file

    @contextmanager
    def open_predictions(self, model: Path, records: Sequence[Record]) -> Iterator[PredictionCache]:
        with open_prediction_cache(model, Path(), self.directory / "predictions") as predictions:
            predictions.score_records(records)
            yield predictions

    def apply_verdicts(self, model: Path, selected: Sequence[Record]) -> list[Record]:
        """Marks the model's errors as hard examples, whichever strategy selected them."""
        reviewed = []
        with self.open_predictions(model, selected) as predictions:
            for record in selected:
                result = predictions.get_result(record)
                alarms = result.detections[get_alarm_mask(result, predictions.thresholds)]
                verdict = ReviewAnnotation(
                    sha256=record.sha256,
                    boxes=record.boxes,
                    predicted=convert_to_boxes(alarms),
                    synced_by="",
                    synced_at=0,
                    model_version=0,
                )
                reviewed.append(apply_verdict(record, verdict))
        return reviewed

    def score_model(self, model: Path) -> dict[str, Any]:
        """The usual metrics, and `alarms`: the false-alarm rate at `FIXED_RECALL`."""
        file = model.with_suffix(f".{self.scored[0].split}.json")
        if not file.exists():
            detector = Detector(model)
            results = list(detect_and_match(detector, self.scored, Path()))
            peaks = np.array(
                [compute_peak_score(result, detector.thresholds) for result in results]
            )
            is_positive = np.array([bool(record.boxes) for record in self.scored])
            threshold = np.quantile(peaks[is_positive], 1 - FIXED_RECALL, method="lower")
            alarm_rate = (peaks[~is_positive] >= threshold).mean()
            write_json(file, score_results(results, detector.thresholds) | {"alarms": alarm_rate})
        return read_json(file)


def compute_peak_score(result: ImageResult, thresholds: Mapping[str, float]) -> float:
    """The best detection's score, as a multiple of its class's threshold."""
    return result.detections.compute_relative_scores(thresholds).max(initial=0)
