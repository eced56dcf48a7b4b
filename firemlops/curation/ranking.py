"""Selects the images that one pipeline run adds to the review queue."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil

from firemlops.curation import mining, selection
from firemlops.curation.error_comparison import has_new_error
from firemlops.curation.mining import Reason, ReviewCandidate
from firemlops.curation.predictions import PredictionCache
from firemlops.curation.settings import ReviewSettings
from firemlops.data.catalog.records import Record
from firemlops.data.catalog.verdicts import ReviewAnnotation
from firemlops.data.splits.stratification import hash_to_fraction

# Not test: correcting only the labels that a model disagrees with would bias its score upwards.
_MINED_SPLITS = ("train", "val", "pool")
_MIN_CAMERA_IMAGES = 20  # a camera with fewer labelled images is new
_RANDOM = Reason("random", 0, None, "chosen at random")
_UNFINISHED = Reason("unfinished", 0, None, "its labels were begun, but are not complete")


@dataclass(frozen=True)
class Ranker:
    settings: ReviewSettings
    small_area: float  # the fraction of its image below which a box is small
    model: PredictionCache
    embed_records: selection.EmbedRecords
    teacher: PredictionCache | None = None
    verdicts: Mapping[str, ReviewAnnotation] = field(default_factory=dict)
    queued: Collection[str] = ()  # hashes of images that are pending, or that this model queued
    seed: str = ""

    def select_candidates(
        self, catalog: Sequence[Record], labelled: Sequence[Record]
    ) -> list[ReviewCandidate]:
        """Fill the budget, preferring pool frames unlike `labelled`; add unfinished reviews."""
        records = [record for record in catalog if record.split in _MINED_SPLITS]
        pool = list(filter(self._is_unreviewed_frame, records))
        self.model.score_records(records)
        if self.teacher:
            unscored = [record for record in pool if not self.teacher.has_record(record)]
            unscored.sort(key=lambda record: (-record.batch, hash_to_fraction(record.sha256)))
            self.teacher.score_records(unscored[: self.settings.teacher_frames])
        budget, unqueued = self.settings.budget, (r for r in pool if r.sha256 not in self.queued)
        random_count = ceil(self.settings.random_share * budget)
        random_hashes = selection.sample_random_frames(unqueued, random_count, self.seed)
        candidates = self._mine_candidates(records, random_hashes)
        merged = selection.merge_recurring_candidates(candidates, self.queued)
        references = [*labelled, *(record for record in pool if record.sha256 in self.queued)]
        selected = selection.select_within_budget(merged, budget, self.embed_records, references)
        unfinished = filter(self._is_unfinished, catalog)
        return selected + [ReviewCandidate(record, (_UNFINISHED,)) for record in unfinished]

    def _is_unreviewed_frame(self, record: Record) -> bool:
        return record.boxes is None and record.sha256 not in self.verdicts

    def _is_unfinished(self, record: Record) -> bool:
        """Whether an incomplete review was synced from a database that has since been deleted."""
        verdict = None if record.sha256 in self.queued else self.verdicts.get(record.sha256)
        return verdict is not None and not verdict.complete and verdict.kind != "unsure"

    def _mine_candidates(
        self, records: Sequence[Record], random_hashes: set[str]
    ) -> Iterator[ReviewCandidate]:
        image_counts = Counter(record.camera for record in records if record.boxes is not None)
        for record in records:
            is_new_camera = record.camera and image_counts[record.camera] < _MIN_CAMERA_IMAGES
            reasons = (*self._mine_reasons(record), *[_RANDOM] * (record.sha256 in random_hashes))
            if is_new_camera and not reasons and self._is_unreviewed_frame(record):
                # A model that detects nothing at a new site is not uncertain there either.
                priority = record.batch + hash_to_fraction(f"{self.seed}{record.sha256}")
                reasons = (Reason("new_camera", priority, None, "its camera has few labels"),)
            if reasons:
                yield ReviewCandidate(record, reasons)

    def _mine_reasons(self, record: Record) -> Iterator[Reason]:
        result, thresholds = self.model.get_result(record), self.model.thresholds
        # A queued image is never selected, but its reasons exclude the rest of its cluster.
        verdict = None if record.sha256 in self.queued else self.verdicts.get(record.sha256)
        if verdict and not has_new_error(verdict, result, thresholds):
            return
        if record.boxes is not None:
            yield from mining.mine_labelled_image(result, thresholds, self.small_area)
            return
        if self.teacher and self.teacher.has_record(record):
            student = mining.get_alarms(result, thresholds)
            teacher = mining.get_alarms(self.teacher.get_result(record), self.teacher.thresholds)
            yield from mining.mine_teacher_detections(record, student, teacher, self.small_area)
        yield from mining.mine_unlabelled_image(result, thresholds, self.settings.unsure_from)
