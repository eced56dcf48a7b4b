"""Restores the splits of removed images, since a model that trained on them may be in use."""

from collections.abc import Hashable, Sequence

from firemlops.data.catalog.builder import merge_groups
from firemlops.data.catalog.records import EVALUATION_SPLITS, Record


def restore_splits(
    new: Sequence[Record], removed: Sequence[Record], catalog: Sequence[Record]
) -> tuple[list[Record], list[Record]]:
    """Return the labelled `new` images in `removed` with their former splits, and the others."""
    labelled = (record for record in removed if record.boxes is not None)
    removed_by_key = {key: r for r in labelled for key in (r.sha256, r.get_content_key())}
    merged = merge_groups([*catalog, *removed])
    aliases: dict[str, list[str]] = {}
    for alias, group in sorted(merged.items()):
        aliases.setdefault(group, []).append(alias)

    restored, unassigned = [], []
    for record in new:
        previous = removed_by_key.get(record.get_content_key()) or removed_by_key.get(record.sha256)
        if previous is None or record.boxes is None:
            unassigned.append(record)
            continue
        group = merged.get(previous.group, previous.group)
        changes = {"split": previous.split, "group": group, "joins": tuple(aliases.pop(group, ()))}
        restored.append(record.model_copy(update=changes))

    def get_keys(record: Record) -> set[Hashable]:
        sequences = [(record.camera, record.sequence)] if record.sequence else []
        return {merged.get(record.group, record.group), *sequences}

    def exclude_leaks(splits: frozenset[str], opposite: Sequence[Record]) -> None:
        keys = {key for record in opposite for key in get_keys(record)}
        for index, record in enumerate(restored):
            if record.split in splits and get_keys(record) & keys:
                restored[index] = record.model_copy(update={"split": "held"})

    # A merge or a new sequence can link train to val or test. Images in `catalog` never move.
    exclude_leaks(frozenset({"train"}), [r for r in catalog if r.split in EVALUATION_SPLITS])
    exclude_leaks(EVALUATION_SPLITS, [r for r in (*catalog, *restored) if r.split == "train"])
    return restored, unassigned
