"""Caches a model's detections on disk, so that a pipeline run scores only new images."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from tqdm import tqdm

from firemlops.core.files import compute_file_sha256
from firemlops.core.parallel import map_chunks
from firemlops.data.catalog.records import Record
from firemlops.evaluation.matching import ImageResult, match_detections
from firemlops.inference.detections import Detections
from firemlops.inference.detector import Detector

_MIN_RELATIVE_SCORE = 0.1  # detections below this fraction of the lowest threshold are dropped


class PredictionCache:
    def __init__(self, detector: Detector, database: sqlite3.Connection, root: Path) -> None:
        self.thresholds, self.scored_count = detector.thresholds, 0
        self._detector, self._database, self._root = detector, database, root
        self._labels = np.array(detector.classes)
        database.execute("CREATE TABLE IF NOT EXISTS boxes (image TEXT PRIMARY KEY, rows BLOB)")

    def has_record(self, record: Record) -> bool:
        return self._read_rows(record) is not None

    def score_records(self, records: Sequence[Record]) -> None:
        """Run the model on the `records` that are not cached."""
        unscored = [record for record in records if not self.has_record(record)]
        with tqdm(total=len(unscored), desc="detecting", leave=False, disable=None) as progress:
            for rows in map_chunks(self._predict_rows, unscored, 64):
                with self._database:
                    self._database.executemany("INSERT OR REPLACE INTO boxes VALUES (?, ?)", rows)
                progress.update(len(rows))
        self.scored_count += len(unscored)

    def get_result(self, record: Record) -> ImageResult:
        rows = self._read_rows(record)
        assert rows is not None, f"score_records was not called for {record.name}"
        table = np.frombuffer(rows).reshape(-1, 6)
        labels = self._labels[table[:, 5].astype(int)]
        return match_detections(record, Detections(table[:, :4], table[:, 4], labels))

    def _read_rows(self, record: Record) -> bytes | None:
        cursor = self._database.execute("SELECT rows FROM boxes WHERE image = ?", [record.sha256])
        return (cursor.fetchone() or [None])[0]

    def _predict_rows(self, records: Sequence[Record]) -> list[tuple[str, bytes]]:
        min_score, rows = _MIN_RELATIVE_SCORE * min(self.thresholds.values()), []
        for record in records:
            detections = self._detector.predict(self._root / record.path, min_score)
            class_ids = (detections.labels[:, None] == self._labels).argmax(1)
            table = np.column_stack([detections.xyxy, detections.scores, class_ids])
            rows.append((record.sha256, table.astype(float).tobytes()))
        return rows


def get_prediction_cache_path(directory: Path, model: Path) -> Path:
    return directory / f"{compute_file_sha256(model)[:20]}.sqlite"


@contextmanager
def open_prediction_cache(model: Path, root: Path, directory: Path) -> Iterator[PredictionCache]:
    directory.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(get_prediction_cache_path(directory, model))) as database:
        yield PredictionCache(Detector(model, threads=1), database, root)  # images run in parallel
