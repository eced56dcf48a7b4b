"""Selects a diverse subset of the review candidates within a budget."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from firemlops.core.boxes import compute_box_iou
from firemlops.curation.mining import REASON_TITLES, ReviewCandidate
from firemlops.data.catalog.records import Record
from firemlops.data.splits.stratification import hash_to_fraction

EmbedRecords = Callable[[Sequence[Record]], np.ndarray]  # returns a unit vector for each image
_CLUSTER_IOU = 0.3
_SHORTLIST_FACTOR = 10  # times the budget, for each kind
_MAX_REFERENCE_COUNT = 5000
# Low-scoring alarms in new frames remove the most false alarms for each image reviewed.
_ROUND_ROBIN_KINDS = (*REASON_TITLES, "new_alarm", "new_alarm")
_MAX_NEW_CAMERA_SIMILARITY = 0.95


@dataclass(slots=True)
class _Cluster:
    representative: ReviewCandidate
    image_count: int = 0
    is_queued: bool = False


def sample_random_frames(pool: Iterable[Record], count: int, seed: str) -> set[str]:
    """Return hashes, at most one per camera or group. They show what the model's ranking misses."""
    hashes_by_group: dict[str, str] = {}
    for record in sorted(pool, key=lambda record: hash_to_fraction(f"{seed} {record.sha256}")):
        hashes_by_group.setdefault(record.camera or record.group, record.sha256)
    return set(list(hashes_by_group.values())[:count])


def merge_recurring_candidates(
    candidates: Iterable[ReviewCandidate], queued: Collection[str]
) -> list[ReviewCandidate]:
    """Cluster overlapping boxes of one class and camera; drop clusters with a `queued` image."""
    cluster_boxes: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.empty((0, 4)))
    clusters: dict[tuple[str, str], list[_Cluster]] = defaultdict(list)
    unclustered: list[ReviewCandidate] = []
    for candidate in candidates:
        record, box = candidate.record, candidate.reasons[0].box
        if not box:
            unclustered += [candidate] * (record.sha256 not in queued)
            continue
        key = record.camera or record.group, box.label
        normalized_xyxy = np.array([box[1:]]) / ([record.width, record.height] * 2)
        iou = compute_box_iou(normalized_xyxy, cluster_boxes[key])[0]
        if iou.max(initial=0) >= _CLUSTER_IOU:
            cluster = clusters[key][iou.argmax()]
        else:
            cluster_boxes[key] = np.vstack([cluster_boxes[key], normalized_xyxy])
            clusters[key].append(cluster := _Cluster(candidate))
        cluster.representative = max(cluster.representative, candidate, key=_rank_in_cluster)
        cluster.image_count += 1
        cluster.is_queued |= record.sha256 in queued
    unqueued = (c for key_clusters in clusters.values() for c in key_clusters if not c.is_queued)
    return [replace(c.representative, image_count=c.image_count) for c in unqueued] + unclustered


def _rank_in_cluster(candidate: ReviewCandidate) -> tuple[bool, bool, float]:
    """An unlabelled frame outranks a labelled image, since its review adds training data."""
    is_random = any(reason.kind == "random" for reason in candidate.reasons)
    return is_random, candidate.record.boxes is None, candidate.reasons[0].priority


def select_within_budget(
    candidates: Sequence[ReviewCandidate],
    budget: int,
    embed_records: EmbedRecords,
    references: Sequence[Record] = (),
) -> list[ReviewCandidate]:
    """Select the random frames, then round-robin over the other kinds of reason.

    Each step weighs priority against similarity to the images already selected and, for an
    unlabelled frame, to `references`.
    """
    ranked = {k: _rank_by_kind(candidates, k, _SHORTLIST_FACTOR * budget) for k in REASON_TITLES}
    if not (shortlist := sorted({index for indices in ranked.values() for index in indices})):
        return []
    records = [candidates[index].record for index in shortlist]
    embeddings, similarity = embed_records(records), np.zeros(len(shortlist))
    if references:
        is_unlabelled = np.array([record.boxes is None for record in records])
        sample = embed_records(references[:: ceil(len(references) / _MAX_REFERENCE_COUNT)]).T
        chunks = np.array_split(embeddings, ceil(len(embeddings) / 1000))
        similarity = np.concatenate([(chunk @ sample).max(1) for chunk in chunks]) * is_unlabelled
    rows_by_kind = {kind: np.searchsorted(shortlist, indices) for kind, indices in ranked.items()}
    selected, is_available = [], np.ones(len(shortlist), bool)

    def select_row(row: int) -> None:
        selected.append(candidates[shortlist[row]])
        is_available[row] = False
        np.maximum(similarity, embeddings @ embeddings[row], out=similarity)

    for row in rows_by_kind.pop("random"):
        select_row(row)
    random_count = len(selected)
    while len(selected) < budget and rows_by_kind:
        for kind in (kind for kind in _ROUND_ROBIN_KINDS if kind in rows_by_kind):
            rows = rows_by_kind[kind]
            utility = is_available[rows] * (1.001 - similarity[rows].clip(0, 1))
            if kind == "new_camera":
                utility *= similarity[rows] < _MAX_NEW_CAMERA_SIMILARITY
            else:
                utility /= 1 + np.arange(len(rows)) / max(len(rows) / 4, 1)
            if utility.any():
                select_row(rows[utility.argmax()])
            else:
                del rows_by_kind[kind]
    return (selected[random_count:budget] + selected[:random_count])[:budget]  # random frames last


def _rank_by_kind(candidates: Sequence[ReviewCandidate], kind: str, count: int) -> list[int]:
    priorities = (
        (reason.priority, -index)
        for index, candidate in enumerate(candidates)
        for reason in candidate.reasons
        if reason.kind == kind
    )
    return [-index for _, index in heapq.nlargest(count, priorities)]
