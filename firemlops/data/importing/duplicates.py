"""Matches scanned images against each other, and against the images that are already stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from firemlops.data.catalog.box_agreement import do_labels_agree
from firemlops.data.catalog.records import Record
from firemlops.data.catalog.verdicts import has_same_labels
from firemlops.data.formats.capture_metadata import CAPTURE_FIELDS
from firemlops.data.importing.scan import Scan

# Of identical files, the first in this order is kept, so that a test image never trains.
_SPLIT_PRIORITY = ("test", "val", "train", "pool")


@dataclass(frozen=True)
class ScanMatches:
    distinct: list[Record] = field(default_factory=list)  # one for each image in the scan
    new: list[Record] = field(default_factory=list)  # not stored, or stored without labels
    updated: dict[str, Record] = field(default_factory=dict)  # by hash, changed in this source
    duplicates: dict[str, Record] = field(default_factory=dict)  # by hash, in other sources
    problems: list[str] = field(default_factory=list)  # copies with conflicting labels
    flagged: list[str] = field(default_factory=list)  # copies with similar labels


def match_scan(
    scan: Scan, source: str, imported: Sequence[Record], catalog: Sequence[Record]
) -> ScanMatches:
    labelled = {record.sha256: record for record in imported if record.boxes is not None}
    # The record in `source` is compared, unless it is a pool frame that another source labelled.
    preferred = (r for r in imported if r.source == source)
    preferred = (r for r in preferred if r.boxes is not None or r.sha256 not in labelled)
    by_key = {key: r for r in (*catalog, *preferred) for key in (r.sha256, r.get_content_key())}

    matches = _deduplicate_scan(scan)
    for record in matches.distinct:
        stored = by_key.get(record.get_content_key()) or by_key.get(record.sha256)
        if stored is None or (stored.boxes is None and record.boxes is not None):
            matches.new.append(record)
        elif stored.source == source:
            if changes := _compute_changes(stored, record):
                matches.updated[stored.sha256] = stored.model_copy(update=changes)
        # Labels that equal either the reviewed or the imported ones are not a correction.
        elif all(_has_other_labels(record, r) for r in (stored, labelled.get(stored.sha256)) if r):
            matches.problems.append(
                f"{scan.format_location(record)}: is already stored as {stored.path}, with other "
                f"labels. To replace those, import with --name {stored.source}"
            )
        else:
            identity = {"sha256": stored.sha256, "path": stored.path}
            matches.duplicates[stored.sha256] = record.model_copy(update=identity)
    return matches


def _deduplicate_scan(scan: Scan) -> ScanMatches:
    matches, by_hash = ScanMatches(), dict[str, list[Record]]()
    ranked = sorted(scan.records, key=lambda r: (r.boxes is None, _SPLIT_PRIORITY.index(r.split)))
    for record in ranked:
        by_hash.setdefault(record.sha256, []).append(record)
    for kept, *copies in by_hash.values():
        if all(do_labels_agree(kept.boxes, copy.boxes) for copy in copies):
            matches.distinct.append(kept)
            message = f"is identical to {kept.name}, whose similar labels were used"
            similar = (copy for copy in copies if _has_other_labels(copy, kept))
            matches.flagged.extend(f"{copy.name}: {message}" for copy in similar)
        else:
            paths = map(scan.format_location, (kept, *copies))
            matches.problems.extend(f"{p}: an identical image has other labels" for p in paths)
    return matches


def _has_other_labels(record: Record, kept: Record) -> bool:
    """Whether dropping `record` as a duplicate of `kept` loses a box or a labelled class."""
    if record.boxes is None:
        return False
    classes = kept.get_labelled_classes()
    has_more_classes = bool(classes) and not record.get_labelled_classes() <= classes
    return has_more_classes or not has_same_labels(record.boxes, kept)


def _compute_changes(stored: Record, scanned: Record) -> dict[str, object]:
    """Return the fields that `scanned` specifies, and that differ from those of `stored`."""
    keys = [key for key in (*CAPTURE_FIELDS, "boxes") if getattr(scanned, key) is not None]
    if "boxes" in keys and scanned.get_labelled_classes() != stored.get_labelled_classes():
        keys += ["only", "classes"]
    fields = {key: getattr(scanned, key) for key in keys}
    if scanned.metadata:
        fields["metadata"] = tuple(sorted(dict(stored.metadata + scanned.metadata).items()))
    return {key: value for key, value in fields.items() if value != getattr(stored, key)}
