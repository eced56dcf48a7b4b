"""The accuracy cost of decoding a JPEG at a fraction of its size.

Each labelled image is saved as a JPEG with each longer side, unless it has that side already.
"""

import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

import cv2

from benchmarks.experiment import score_results
from benchmarks.tables import format_scores, print_table
from firemlops import Detector
from firemlops.core.images import read_rgb
from firemlops.data.catalog.records import Record
from firemlops.data.importing.samples import ScanOptions
from firemlops.data.importing.scan import open_dataset
from firemlops.evaluation.lighting import classify_lighting
from firemlops.evaluation.matching import MIN_DETECTION_SCORE, ImageResult, match_detections
from firemlops.inference.letterbox import letterbox_image


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an ONNX file that firemlops exported")
    parser.add_argument("data", type=Path, help="a labelled dataset")
    parser.add_argument("--split", default="test", choices=("val", "test", "all"))
    parser.add_argument("--sides", type=int, nargs="+", default=[640, 1920, 3840])


def run_benchmark(options: Namespace) -> None:
    detector, rows = Detector(options.model), []
    with (
        open_dataset(options.data.resolve(), detector.classes, ScanOptions()) as scan,
        tempfile.TemporaryDirectory() as directory,
    ):
        records = [record for record in scan.records if options.split in (record.split, "all")]
        for side in options.sides:
            file = Path(directory, "enlarged.jpg")
            pairs = [detect_full_and_reduced(detector, record, side, file) for record in records]
            for method, results in zip(("Full", "Reduced"), zip(*pairs, strict=True), strict=True):
                scores = score_results(results, detector.thresholds)
                rows.append([side, method, f"{scores['ap50']:.3f}", *format_scores(scores)[-2:]])
    print_table(["Px", "Decoded", "AP50", "False alarms", "Small fires missed"], rows)


def detect_full_and_reduced(
    detector: Detector, record: Record, side: int, file: Path
) -> list[ImageResult]:
    if (scale := side / max(record.width, record.height)) == 1:
        file = Path(record.path)
    else:
        enlarged = cv2.resize(read_rgb(Path(record.path)), None, fx=scale, fy=scale)
        cv2.imwrite(str(file), cv2.cvtColor(enlarged, cv2.COLOR_RGB2BGR))
    results = []
    for image in (read_rgb(file), file):
        # With the record's size, boxes are returned in the pixels of the labels.
        letterboxed = letterbox_image(image, detector.imgsz)._replace(
            source_wh=(record.width, record.height)
        )
        detections = detector.predict(letterboxed, MIN_DETECTION_SCORE)
        lighting = classify_lighting(letterboxed.unpadded_pixels)
        results.append(match_detections(record, detections, lighting))
    return results
