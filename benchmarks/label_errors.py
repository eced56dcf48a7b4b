"""Corrupts 5% of train's boxes, and measures how well each method ranks the corrupted images."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.review_replay import ReviewReplay
from firemlops.curation.mining import score_label_error
from firemlops.data.catalog.records import Box, Record
from firemlops.evaluation.matching import ImageResult, get_alarm_mask
from firemlops.review.mongod import run_mongod
from firemlops.review.sync import connect_fiftyone


def measure_label_error_recall(replay: ReviewReplay) -> Iterator[tuple[tuple[str], float]]:
    """For each method, the fraction of corrupted images in its top 10% of train."""
    records, random = list(replay.experiment.data.train), np.random.default_rng(replay.seed)
    boxes = [(index, box) for index, record in enumerate(records) for box in record.boxes or ()]
    corrupted = set()
    for count, box_index in enumerate(random.choice(len(boxes), len(boxes) // 20, False)):
        index, box = boxes[box_index]
        kept = [other for other in records[index].boxes or () if other != box]
        displaced = [displace_box(box, records[index], random)] * (count % 2)
        records[index] = records[index].model_copy(update={"boxes": (*kept, *displaced)})
        corrupted.add(index)
    model = replay.train_model(records, None, 4 * replay.step_count)
    with replay.open_predictions(model, records) as predictions:
        results = [predictions.get_result(record) for record in records]
        scores = {"firemlops": [score_label_error(result).priority for result in results]}
        scores |= compute_brain_scores(results, predictions.thresholds, replay.directory)
    for method, values in scores.items():
        top_indices = np.argsort(values, kind="stable")[::-1][: len(records) // 10]
        yield (method,), len(corrupted & set(top_indices.tolist())) / len(corrupted)


def displace_box(box: Box, record: Record, random: np.random.Generator) -> Box:
    """By half to all of its width or height, towards the farther edge of the image."""
    xyxy, axis = np.array(box[1:]).reshape(2, 2), random.integers(2)
    size = np.array([record.width, record.height])
    direction = 1 if xyxy[:, axis].mean() < size[axis] / 2 else -1
    xyxy[:, axis] += direction * random.uniform(0.5, 1) * np.ptp(xyxy[:, axis])
    return Box(box.label, *xyxy.clip(0, size).ravel().tolist())


def compute_brain_scores(
    results: Sequence[ImageResult], thresholds: Mapping[str, float], directory: Path
) -> dict[str, list[float]]:
    """FiftyOne Brain's mistakenness, from the same model's detections."""
    with run_mongod(directory.resolve() / "mongod") as uri, connect_fiftyone(uri):
        import fiftyone as fo
        from fiftyone.brain import compute_mistakenness

        from firemlops.review.labels import (
            convert_to_fiftyone_label,
            convert_to_fiftyone_predictions,
        )

        samples = [
            fo.Sample(
                r.record.path,
                truth=convert_to_fiftyone_label(r.record.boxes, r.record.width, r.record.height),
                predictions=convert_to_fiftyone_predictions(
                    r.detections[get_alarm_mask(r, thresholds)], r.record
                ),
            )
            for r in results
        ]
        (dataset := fo.Dataset()).add_samples(samples, progress=False)
        compute_mistakenness(dataset, "predictions", "truth", progress=False)
        mistakenness = np.array([value or 0 for value in dataset.values("mistakenness")])
        flag_counts = np.add(*dataset.values(["possible_missing", "possible_spurious"]))
    return {
        "Brain's mistakenness": mistakenness.tolist(),
        "The same, after its missing or spurious flags": (mistakenness + 10 * flag_counts).tolist(),
    }
