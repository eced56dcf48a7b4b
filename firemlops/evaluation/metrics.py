"""Computes a detector's metrics for each slice, and their bootstrap samples over image groups."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from firemlops.evaluation.counts import Counts, DetectionCounts, compute_fractions, compute_ratios
from firemlops.evaluation.curves import PrecisionRecallCurve, Ranking
from firemlops.evaluation.intervals import compute_interval
from firemlops.evaluation.matching import IOU_THRESHOLDS, ImageResult
from firemlops.evaluation.slices import OVERALL_SLICE, Slice, list_slices
from firemlops.evaluation.support import SUPPORT_KIND_BY_METRIC

RESAMPLE_COUNT = 1000
MIN_GROUP_COUNT = 5  # a bootstrap over fewer groups is not informative
_RESAMPLE_BATCH_SIZE = 100  # bounds the memory
_SUPPORT_KINDS = ("images", *dict.fromkeys(SUPPORT_KIND_BY_METRIC.values()))


@dataclass(frozen=True, eq=False)
class SliceScores:
    values: dict[str, float]  # NaN where a metric has no support
    resampled: dict[str, np.ndarray]  # seeded, so two models' samples on the same images are paired
    counts: dict[str, int]  # by support kind
    group_counts: dict[str, int]  # the number of groups that contain each support kind
    denominators: dict[str, np.ndarray]  # each metric's nonzero denominators, one per group

    def summarise(self) -> dict[str, Any]:
        """Return each metric with its 95% interval. A value that cannot be measured is None."""
        summary: dict[str, Any] = {}
        for name, value in self.values.items():
            samples = self.resampled[name][~np.isnan(self.resampled[name])]
            low = high = None
            if len(samples) and self.group_counts[SUPPORT_KIND_BY_METRIC[name]] >= MIN_GROUP_COUNT:
                by_group = self.denominators[name]
                low, high = compute_interval(name, value, samples, len(by_group), by_group.sum())
            summary[name] = None if np.isnan(value) else value
            summary |= {f"{name}_low": low, f"{name}_high": high}
        return summary | {"counts": self.counts}


Scores = dict[Slice, SliceScores]


def score_slices(
    results: Sequence[ImageResult], thresholds: Mapping[str, float], small_area: float
) -> Scores:
    """Whole groups are resampled, because the images of a group are correlated."""
    groups, group_by_image = np.unique([r.record.group for r in results], return_inverse=True)
    counts, masks = DetectionCounts(results, thresholds, small_area), dict(list_slices(results))
    rankings = {s.name: Ranking.from_results(s.name, results) for s in masks if s.kind == "class"}
    scorers = [
        _SliceScorer(data_slice, mask, counts.count_by_image(data_slice), rankings, group_by_image)
        for data_slice, mask in masks.items()
    ]
    for weights in _generate_group_weights(len(groups)):
        for scorer in scorers:
            scorer.add_samples(weights)
    return dict(zip(masks, (scorer.to_scores() for scorer in scorers), strict=True))


def summarise_scores(scores: Scores) -> dict[str, Any]:
    slices: dict[str, dict[str, Any]] = {}
    for data_slice, slice_scores in scores.items():
        slices.setdefault(data_slice.kind, {})[data_slice.name] = slice_scores.summarise()
    overall = slices.pop(OVERALL_SLICE.kind)[OVERALL_SLICE.name]
    ap50_by_class = {label: summary["ap50"] for label, summary in slices.get("class", {}).items()}
    return overall | {"ap50_by_class": ap50_by_class, "slices": slices}


def _generate_group_weights(count: int) -> Iterator[np.ndarray]:
    """Yield (groups, resamples) arrays: all ones for the point estimate, then bootstrap draws."""
    yield np.ones((count, 1))
    random = np.random.default_rng(0)
    for _ in range(RESAMPLE_COUNT // _RESAMPLE_BATCH_SIZE):
        draws = random.multinomial(count, np.full(count, 1 / count), _RESAMPLE_BATCH_SIZE)
        yield np.ascontiguousarray(draws.T, float)


class _SliceScorer:
    """Holds one slice's counts summed by group, and computes its metrics for any group weights."""

    def __init__(
        self,
        data_slice: Slice,
        image_mask: np.ndarray,
        counts: Counts,
        rankings: Mapping[str, Ranking],
        group_by_image: np.ndarray,
    ) -> None:
        metrics = data_slice.metrics
        self._samples: dict[str, list[np.ndarray]] = {name: [] for name in metrics}
        self._sums = {k: np.bincount(group_by_image, n * image_mask) for k, n in counts.items()}
        self._matrix = csr_array(np.array([*self._sums.values()]))
        iou_indices = range(len(IOU_THRESHOLDS) if "ap" in metrics else "ap50" in metrics)
        labels = [data_slice.name] if data_slice.kind == "class" else list(rankings)
        self._curves = [
            [PrecisionRecallCurve(ranking, index, group_by_image) for index in iou_indices]
            for ranking in (rankings[k].filter_images(image_mask) for k in labels if iou_indices)
        ]

    def add_samples(self, weights: np.ndarray) -> None:
        values = compute_ratios(dict(zip(self._sums, self._matrix @ weights, strict=True)))
        values["ap"] = values["ap50"] = np.full(weights.shape[1], np.nan)
        if self._curves:
            aps = [[c.compute_precisions(weights).mean(1) for c in row] for row in self._curves]
            # The mean is over the classes that have labelled boxes.
            ap_by_iou = np.ma.masked_invalid(aps).mean(0).filled(np.nan)
            values["ap"], values["ap50"] = ap_by_iou.mean(0), ap_by_iou[0]
        for name, batches in self._samples.items():
            batches.append(values[name])

    def to_scores(self) -> SliceScores:
        used_kinds = {"images", *map(SUPPORT_KIND_BY_METRIC.get, self._samples)}
        support = {kind: self._sums[kind] for kind in _SUPPORT_KINDS if kind in used_kinds}
        denominators = {name: pair[1] for name, pair in compute_fractions(self._sums).items()}
        denominators["ap"] = denominators["ap50"] = self._sums["boxes"]
        return SliceScores(
            values={name: float(batches[0][0]) for name, batches in self._samples.items()},
            resampled={name: np.concatenate(rest) for name, (_, *rest) in self._samples.items()},
            counts={kind: int(sums.sum()) for kind, sums in support.items()},
            group_counts={kind: int(np.count_nonzero(sums)) for kind, sums in support.items()},
            denominators={name: sums[sums > 0] for name, sums in denominators.items()},
        )
