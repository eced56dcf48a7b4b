"""Assigns new images their group name and split. An existing assignment never changes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from firemlops.data.catalog.records import EVALUATION_SPLITS, LABELLED_SPLITS, Record, Split
from firemlops.data.splits.stratification import PartitionCounts, assign_groups, count_labels
from firemlops.errors import UserError

EVALUATION_FRACTION = 0.15  # for each of val and test that the source did not supply
_MAX_EXAMPLES = 3


@dataclass
class ImageGroup:
    old: list[Record] = field(default_factory=list)
    new: list[Record] = field(default_factory=list)
    removed: list[Record] = field(default_factory=list)  # these fix its split, but are not counted

    @property
    def assigned(self) -> list[Record]:
        return [*self.old, *self.removed]

    @property
    def assigned_splits(self) -> set[Split]:
        return set(_get_names_by_split(self.assigned))

    @property
    def supplied_splits(self) -> set[Split]:
        return set(_get_names_by_split(self.new))

    def list_group_names(self) -> list[str]:
        """Return the name for the new images, then the existing groups that merge into it."""
        # If new images link train to val or test, the train groups stay separate.
        train_names = {r.group for r in self.assigned if r.split == "train"}
        excluded = train_names if self.assigned_splits & EVALUATION_SPLITS else set()
        names = {r.group for r in self.assigned} - excluded or train_names
        return sorted(names) or [min(record.group for record in self.new)]


@dataclass(frozen=True)
class SplitAudit:
    groups: int  # that the new images belong to
    largest_group: int  # in new images
    spanning_groups: int  # supplied in two splits, or in a different one than they already have
    moved: int  # images assigned to a different split than was supplied
    held: int
    examples: list[list[str]]  # of spanning groups: an image name from each split


def assign_splits(
    groups: Sequence[ImageGroup],
    source: str,
    supplied: Counter[Split],
    keep_splits: bool,
    small_area: float,
) -> tuple[list[Record], SplitAudit]:
    """Return the new images with splits. `supplied` counts the source's labelled images."""
    incoming = {group.new[0].sha256: group for group in groups if group.new}
    missing: list[Split] = [split for split in ("test", "val") if not supplied[split]]
    choices = {key: _list_allowed_splits(g, missing, keep_splits) for key, g in incoming.items()}
    assigned, pending = [], {}
    for key, group in incoming.items():
        if len(choices[key]) == 1:
            assigned += _assign_group(group, choices[key][0], keep_splits)
        else:
            pending[key] = count_labels((r for r in group.new if r.boxes is not None), small_area)

    def count_splits(records: Sequence[Record], sizes: Counter[Split]) -> PartitionCounts[Split]:
        members = {split: [r for r in records if r.split == split] for split in LABELLED_SPLITS}
        counts = {split: count_labels(members[split], small_area) for split in members}
        return PartitionCounts(_compute_targets(sizes), counts, sum(pending.values(), Counter()))

    if pending:
        # The source's own counts dominate, so that a new site is both trained and tested on. The
        # workspace's counts decide for a source of only one or two groups.
        old = [record for group in groups for record in group.old]
        # An image that is restored after a removal is in `old` before it has a source.
        source_records = [r for r in old if not r.is_imported or r.source == source]
        local = count_splits([*source_records, *assigned], supplied)
        overall = count_splits([*old, *assigned], Counter())
        for key, split in assign_groups(pending, choices, local, overall).items():
            assigned += _assign_group(incoming[key], split, keep_splits)
    return assigned, _build_audit(list(incoming.values()), assigned)


def assign_folds(records: Sequence[Record], folds: int, small_area: float) -> dict[str, int]:
    """Return a fold number, from 1 to `folds`, for each group in `records`."""
    members = defaultdict(list)
    for record in records:
        members[record.group].append(record)
    if len(members) < folds:
        raise UserError(f"{len(members)} scene groups are too few for {folds} folds")
    targets = dict.fromkeys(range(1, folds + 1), 1 / folds)
    groups = {name: count_labels(group, small_area) for name, group in members.items()}
    counts = PartitionCounts(targets, {}, count_labels(records, small_area))
    return assign_groups(groups, dict.fromkeys(groups, tuple(targets)), counts)


def _get_names_by_split(records: Iterable[Record]) -> dict[Split, str]:
    return {record.split: record.name for record in records if record.split in LABELLED_SPLITS}


def _list_allowed_splits(group: ImageGroup, missing: list[Split], keep_splits: bool) -> list[Split]:
    assigned, supplied = group.assigned_splits, group.supplied_splits
    if "train" in assigned and len(assigned) > 1:
        return ["held"]
    if assigned:
        return [max(assigned, key=LABELLED_SPLITS.index)]
    if all(record.boxes is None for record in group.new):
        return ["pool"]
    if supplied and (keep_splits or supplied in ({"val"}, {"test"})):
        return [max(supplied, key=LABELLED_SPLITS.index)]
    return ["train", "test", "val"] if len(supplied) > 1 else ["train", *missing]


def _assign_group(group: ImageGroup, split: Split, keep_splits: bool) -> list[Record]:
    def get_split(record: Record) -> Split:
        if record.boxes is None:
            return "pool" if split in ("train", "pool") else "held"
        if not keep_splits or record.split in (split, "pool"):
            return split
        return record.split if {record.split, split} == EVALUATION_SPLITS else "held"

    name, *joins = group.list_group_names()
    first, *rest = (r.model_copy(update={"group": name, "split": get_split(r)}) for r in group.new)
    return [first.model_copy(update={"joins": tuple(joins)}), *rest]


def _compute_targets(sizes: Counter[Split]) -> dict[Split, float]:
    targets = {s: sizes[s] / (sizes.total() or 1) or EVALUATION_FRACTION for s in EVALUATION_SPLITS}
    return {"train": max(1 - sum(targets.values()), 0), **targets}


def _build_audit(groups: Sequence[ImageGroup], assigned: Sequence[Record]) -> SplitAudit:
    spanning = [g for g in groups if (s := g.supplied_splits) and len(s | g.assigned_splits) > 1]
    examples = (_get_names_by_split([*g.assigned, *g.new]) for g in spanning[:_MAX_EXAMPLES])
    supplied = {record.sha256: record.split for group in groups for record in group.new}
    labelled = [record for record in assigned if record.split in LABELLED_SPLITS]
    return SplitAudit(
        groups=len(groups),
        largest_group=max((len(group.new) for group in groups), default=0),
        spanning_groups=len(spanning),
        moved=sum(supplied[record.sha256] not in (record.split, "pool") for record in labelled),
        held=sum(record.split == "held" for record in assigned),
        examples=[list(names.values()) for names in examples],
    )
