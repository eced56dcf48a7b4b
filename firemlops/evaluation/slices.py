"""The subsets of a test set that are scored separately."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from firemlops.evaluation.lighting import LIGHTING_CONDITIONS
from firemlops.evaluation.matching import ImageResult
from firemlops.evaluation.support import SUPPORT_KIND_BY_METRIC

SIZES = ("small", "medium", "large")
MEDIUM_AREA_FACTOR = 10  # the largest medium area, as a multiple of `evaluate.small_area`
_CLASS_METRICS = ("ap50", "f1", "precision", "recall", "false_alarm_rate", "small_miss_rate")
_IMAGE_SUBSET_METRICS = (*_CLASS_METRICS, "image_f1", "image_precision", "image_recall")
# A false positive has no labelled size, so a size slice has no precision.
_METRICS = {"all": tuple(SUPPORT_KIND_BY_METRIC), "class": _CLASS_METRICS, "size": ("recall",)}


@dataclass(frozen=True)
class Slice:
    kind: str  # all, class, size, source, tag or light
    name: str

    @property
    def metrics(self) -> tuple[str, ...]:
        return _METRICS.get(self.kind, _IMAGE_SUBSET_METRICS)


OVERALL_SLICE = Slice("all", "all")


def list_slices(results: Sequence[ImageResult]) -> Iterator[tuple[Slice, np.ndarray]]:
    """Yield each slice with its image mask. Size and light slices are included even if empty."""
    records, all_images = [result.record for result in results], np.ones(len(results), bool)
    yield OVERALL_SLICE, all_images
    for label in sorted({box.label for record in records for box in record.boxes or ()}):
        yield Slice("class", label), np.array([r.is_labelled_for([label]) for r in records])
    for size in SIZES:
        yield Slice("size", size), all_images
    for kind, names in (
        ("source", [record.source if record.is_imported else "" for record in records]),
        ("tag", [record.tag or "" for record in records]),
        ("light", [result.lighting for result in results]),
    ):
        name_by_image = np.array(names)
        for name in LIGHTING_CONDITIONS if kind == "light" else sorted(set(names) - {""}):
            yield Slice(kind, name), name_by_image == name
