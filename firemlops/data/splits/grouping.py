"""Groups related images by name and sequence, then by embedding similarity."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from firemlops.data.catalog.records import LABELLED_SPLITS, Record
from firemlops.data.formats.capture_metadata import parse_original_name, parse_sequence_name

# Layout similarity. Images above the first threshold are always merged, into a view.
SAME_VIEW_SIMILARITY, NEAR_VIEW_SIMILARITY = 0.72, 0.55
# Chance matches between skies would chain large groups together. So the threshold between two
# groups rises from the second value to the first as their view pair count crosses this range.
_VIEW_PAIR_RANGE = (100, 3000)
_MAX_NEAR_VIEWS = 8  # for each image
# Content similarity merges shots (groups by name and layout) of a video, with false positives.
SAME_CONTENT_SIMILARITY = 0.79
_MAX_CONTENT_MATCHES = 16  # a shot with more matches is generic, and is merged with none
_MAX_ABSORBED_IMAGES = 20  # a larger shot is assumed to be a separate camera
_MAX_SHOTS = 20
_BLOCK_ROWS = 256  # rows of the similarity matrix that are computed at once

Edge = tuple[float, int, int]


def find_groups(
    old: Sequence[Record], new: Sequence[Record], embeddings: np.ndarray, keep_splits: bool
) -> np.ndarray:
    """Return a group id for each of `old` and then `new`."""
    records = [*old, *new]
    sets = _DisjointSets(len(records))
    first_index_by_key: dict[Hashable, int] = {}
    for index, record in enumerate(records):
        for key in _generate_group_keys(record):
            sets.merge_sets(index, first_index_by_key.setdefault(key, index))

    edges = _merge_views(embeddings["layout"], len(old), sets)
    view_counts, log_range = np.ones(len(records)), np.log(_VIEW_PAIR_RANGE)
    thresholds = (NEAR_VIEW_SIMILARITY, SAME_VIEW_SIMILARITY)
    for similarity, first, second in sorted(edges, reverse=True):
        pair_count = view_counts[sets.set_ids[first]] * view_counts[sets.set_ids[second]]
        if similarity >= np.interp(np.log(pair_count), log_range, thresholds):
            sets.merge_sets(first, second, view_counts)

    fixed_splits = [*(r.split for r in old), *(r.split if keep_splits else "pool" for r in new)]
    _merge_shots(embeddings["content"], len(old), np.array(fixed_splits), sets)
    return sets.set_ids


def assign_group_ids(records: Sequence[Record], embeddings: np.ndarray) -> list[Record]:
    """Return `records` with each `group` replaced by its id, keeping their splits."""
    ids = find_groups([], records, embeddings, keep_splits=True).tolist()
    return [r.model_copy(update={"group": str(i)}) for r, i in zip(records, ids, strict=True)]


def _generate_group_keys(record: Record) -> Iterator[Hashable]:
    yield from (("group", group) for group in (record.group, *record.joins))
    yield "file", record.sha256
    if original := parse_original_name(record.name):
        yield "original", original
    if sequence := record.sequence or parse_sequence_name(record.name):
        yield "sequence", record.camera, sequence


class _DisjointSets:
    """Union-find with all set ids in one array, so that they can index a matrix."""

    def __init__(self, size: int) -> None:
        self.set_ids = np.arange(size)
        self._members = [[index] for index in range(size)]

    def sum_weights(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self.set_ids, weights, minlength=len(self.set_ids))

    def merge_sets(self, first: int, second: int, *totals: np.ndarray) -> None:
        """Also update each of `totals`, an array of sums by set id."""
        small, large = sorted(self.set_ids[[first, second]], key=lambda i: len(self._members[i]))
        if small != large:
            self.set_ids[self._members[small]] = large
            self._members[large] += self._members[small]
            self._members[small] = []
            for total in totals:
                total[large] += total[small]


def compute_layout_similarity(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the greater of the cosines with each column and with its mirror image."""
    half = rows.shape[1] // 2
    similarity = rows[:, half:] @ columns[:, half:].T
    np.abs(similarity, out=similarity)
    similarity += rows[:, :half] @ columns[:, :half].T
    return similarity


def _merge_views(layouts: np.ndarray, first_new: int, sets: _DisjointSets) -> list[Edge]:
    """Merge images into views. Return edges from each new image to its nearest earlier views."""
    layouts, edges = layouts.astype(np.float32), []
    for start in range(first_new, len(layouts), _BLOCK_ROWS):
        rows = np.arange(start, min(start + _BLOCK_ROWS, len(layouts)))
        end = rows[-1] + 1
        similarity = compute_layout_similarity(layouts[rows], layouts[:end])
        similarity[:, start:] = np.tril(similarity[:, start:], -1)
        for row in np.flatnonzero(similarity.max(1) > NEAR_VIEW_SIMILARITY):
            image, scores = rows[row], similarity[row]
            others = np.flatnonzero(scores > NEAR_VIEW_SIMILARITY)
            edge_count = 0
            # A camera may give thousands of matches, but one is enough for each view.
            while len(others) and edge_count < _MAX_NEAR_VIEWS:
                best = others[scores[others].argmax()]
                if scores[best] > SAME_VIEW_SIMILARITY:
                    sets.merge_sets(image, best)
                else:
                    edges.append((scores[best], image, best))
                    edge_count += 1
                others = others[sets.set_ids[others] != sets.set_ids[best]]
    return edges


def _merge_shots(
    contents: np.ndarray, first_new: int, fixed_splits: np.ndarray, sets: _DisjointSets
) -> None:
    """Merge shots by content. It is weak evidence, so it never overrides a fixed split."""
    shots, shot_indices = np.unique(sets.set_ids, return_inverse=True)
    means = np.zeros((len(shots), contents.shape[1]), np.float32)
    for shot, content in zip(shot_indices, contents, strict=True):
        means[shot] += content
    means /= np.linalg.norm(means, axis=1, keepdims=True).clip(1e-9)  # a blank embedding is 0

    shot_counts = np.ones(len(fixed_splits))
    image_counts = sets.sum_weights(shot_counts)
    old_counts = sets.sum_weights(np.arange(len(fixed_splits)) < first_new)
    split_counts = np.stack([sets.sum_weights(fixed_splits == s) for s in LABELLED_SPLITS], 1)
    edges = _find_content_matches(means, np.unique(shot_indices[first_new:]))
    for _, *pair in sorted(edges, reverse=True):
        ids = sets.set_ids[shots[pair]]
        if (
            image_counts[ids].min() <= _MAX_ABSORBED_IMAGES
            and shot_counts[ids].sum() <= _MAX_SHOTS
            and not old_counts[ids].all()
            and not (split_counts[ids].any(1).all() and split_counts[ids].any(0).sum() > 1)
        ):
            sets.merge_sets(ids[0], ids[1], image_counts, old_counts, split_counts, shot_counts)


def _find_content_matches(means: np.ndarray, query_indices: np.ndarray) -> list[Edge]:
    edges: list[Edge] = []
    generic_shots = set()
    for start in range(0, len(query_indices), _BLOCK_ROWS):
        rows = query_indices[start : start + _BLOCK_ROWS]
        for shot, scores in zip(rows, means[rows] @ means.T, strict=True):
            others = np.flatnonzero(scores > SAME_CONTENT_SIMILARITY)
            if len(others) > _MAX_CONTENT_MATCHES + 1:
                generic_shots.add(shot)
            else:
                edges += [(scores[i], shot, i) for i in others.tolist() if i != shot]
    return [edge for edge in edges if edge[2] not in generic_shots]
