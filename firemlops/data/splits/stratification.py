"""Assigns whole groups to partitions, so that each gets its target fraction of every stratum."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence

from firemlops.data.catalog.records import Record

LabelCounts = Counter[str]  # by stratum


def hash_to_fraction(text: str) -> float:
    """Return a number from 0 to 1 that depends only on `text`."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) / 2**64


def count_labels(records: Iterable[Record], small_area: float) -> LabelCounts:
    counts: LabelCounts = Counter()
    for record in records:
        counts["images"] += 1
        if record.boxes:
            counts["small boxes"] += sum(record.flag_small_boxes(small_area))
            for box in record.boxes:
                counts[f"boxes of {box.label}"] += 1
        else:
            counts["negatives"] += 1
    return +counts


class PartitionCounts[Key: Hashable]:
    """The counts assigned to each partition, against its target fraction of the final total."""

    def __init__(
        self, targets: Mapping[Key, float], counts: Mapping[Key, LabelCounts], pending: LabelCounts
    ) -> None:
        self._targets = targets
        self.assigned = {partition: Counter(counts.get(partition)) for partition in targets}
        self._total = sum(self.assigned.values(), pending)

    def compute_deficit(self, partition: Key, group: LabelCounts) -> float:
        """Return how many images `partition` is below its target, in the strata of `group`."""
        target, assigned = self._targets[partition], self.assigned[partition]
        deficits = (n * (target - assigned[key] / self._total[key]) for key, n in group.items())
        return self._total["images"] * sum(deficits) / group.total()


def assign_groups[Key: Hashable](
    groups: Mapping[str, LabelCounts],
    choices: Mapping[str, Sequence[Key]],
    local: PartitionCounts[Key],
    overall: PartitionCounts[Key] | None = None,
) -> dict[str, Key]:
    """Assign each group, largest first, to the one of its `choices` with the largest deficit.

    No partition stays empty if a group can fill it. `overall`, a superset of `local`, adjusts
    each deficit by at most the group's image count.
    """

    def compute_priority(partition: Key, group: LabelCounts) -> float:
        adjustment = overall.compute_deficit(partition, group) if overall else 0
        limit = group["images"]
        return local.compute_deficit(partition, group) + max(-limit, min(adjustment, limit))

    order = sorted(groups, key=lambda name: (-groups[name]["images"], hash_to_fraction(name)))
    assignment = {}
    for index, name in enumerate(order):
        empty = [key for key in choices[name] if not (overall or local).assigned[key]]
        candidates = empty if len(order) - index <= len(empty) else choices[name]
        assignment[name] = max(candidates, key=lambda key: compute_priority(key, groups[name]))
        for counts in filter(None, (local, overall)):
            counts.assigned[assignment[name]].update(groups[name])
    return assignment
