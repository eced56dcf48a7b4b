"""Computes what a scanned dataset adds to the stored data, without changing any source."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from firemlops.data.catalog.builder import build_catalog
from firemlops.data.catalog.records import LABELLED_SPLITS, Record
from firemlops.data.catalog.verdicts import ReviewAnnotation, has_same_labels
from firemlops.data.embedding_cache import EmbeddingCache
from firemlops.data.importing.duplicates import match_scan
from firemlops.data.importing.scan import Scan
from firemlops.data.splits.assignment import ImageGroup, SplitAudit, assign_splits
from firemlops.data.splits.grouping import find_groups
from firemlops.data.splits.restoration import restore_splits
from firemlops.errors import UserError


@dataclass(frozen=True)
class StoredData:
    imported: Sequence[Record]  # every source's records, before any verdict
    verdicts: Mapping[str, ReviewAnnotation]
    classes: Sequence[str]
    cache: EmbeddingCache
    read_removed: Callable[[EmbeddingCache], list[Record]]  # also loads their embeddings


@dataclass(frozen=True)
class ImportReport:
    source: str
    format: str
    images: int  # added by this import; the next five fields count within them
    boxes: int
    negatives: int
    unlabelled: int
    partly_labelled: dict[str, int]  # image counts, by their labelled classes
    splits: dict[str, int]
    audit: SplitAudit
    relabelled: int  # already in this source, with changed labels or capture metadata
    overridden: list[str]  # stored with new labels, which a verdict still overrides
    duplicates: int  # already in the workspace, or repeated in the dataset
    repairs: dict[str, int]
    quarantined: int
    problems: list[str]
    flagged: list[str]
    missing_labels: list[str]
    skipped: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class ImportPlan:
    kept: list[Record]  # the source's existing records, with any updates
    added: list[Record]  # with the paths to copy from
    duplicates: dict[str, Record]  # by hash, the images that other sources already have
    has_changes: bool
    report: ImportReport


def build_import_plan(
    stored: StoredData, source: str, scan: Scan, keep_splits: bool, small_area: float
) -> ImportPlan:
    cache, catalog = stored.cache, build_catalog(stored.imported, stored.verdicts, stored.classes)
    scan = scan.quarantine_images(cache.compute_missing(scan.records))
    matches = match_scan(scan, source, stored.imported, catalog)
    removed = stored.read_removed(cache) if matches.new else []
    restored, new = restore_splits(matches.new, removed, catalog)
    keep_splits = keep_splits or scan.is_export
    groups = _group_images([*catalog, *restored], removed, new, cache, keep_splits) if new else []
    supplied = Counter(record.split for record in matches.distinct if record.boxes is not None)
    assigned, audit = assign_splits(groups, source, supplied, keep_splits, small_area)
    assigned += restored

    kept = {record.sha256: record for record in stored.imported if record.source == source}
    overridden = _find_overridden(stored.verdicts, kept, [*assigned, *matches.updated.values()])
    batch = 1 + max((record.batch for record in stored.imported), default=0)
    brightnesses = cache.get_embeddings(assigned)["brightness"].tolist()
    added, reported = [], []
    for record, brightness in zip(assigned, brightnesses, strict=True):
        changes = {"batch": batch, "brightness": round(brightness, 3)}
        if pool_frame := kept.pop(record.sha256, None):  # the labelled record replaces it
            changes["joins"] = (*record.joins, pool_frame.group, *pool_frame.joins)
        added.append(record.model_copy(update=changes))
        if not (pool_frame and record.sha256 in overridden):
            reported.append(record)
    warnings = [*scan.warnings, *_describe_empty_splits([*catalog, *reported])]
    if restored:
        warnings.append(
            f"{len(restored)} images were in a removed source, and have their former "
            "splits again, or are held where that would leak. data/removed keeps those splits."
        )
    report = ImportReport(
        source=source,
        format=scan.format,
        images=len(reported),
        boxes=sum(len(record.boxes or ()) for record in reported),
        negatives=sum(record.boxes == () for record in reported),
        unlabelled=sum(record.boxes is None for record in reported),
        partly_labelled=dict(Counter(",".join(r.only) for r in reported if r.only)),
        splits=dict(Counter(record.split for record in reported)),
        audit=audit,
        relabelled=len(matches.updated.keys() - overridden.keys()),
        overridden=list(overridden.values()),
        duplicates=len(scan.records) - len(added) - len(matches.updated) - len(matches.problems),
        repairs=dict(scan.repairs),
        quarantined=len(scan.quarantined) + len(matches.problems),
        problems=scan.quarantined + matches.problems,
        flagged=scan.flagged + matches.flagged,
        missing_labels=scan.missing_labels,
        skipped=scan.skipped,
        warnings=warnings,
    )
    kept, has_changes = kept | matches.updated, bool(added or matches.updated)
    return ImportPlan(list(kept.values()), added, matches.duplicates, has_changes, report)


def _find_overridden(
    verdicts: Mapping[str, ReviewAnnotation], previous: Mapping[str, Record], changed: list[Record]
) -> dict[str, str]:
    """Return a message, by hash, for each image whose new boxes a verdict replaces with others."""
    return {
        record.sha256: f"{record.name}: a verdict of {verdict.synced_at:%Y-%m-%d} has other boxes"
        for record in changed
        if record.boxes is not None
        and (verdict := verdicts.get(record.sha256))
        and verdict.complete
        and verdict.applies_to(record)
        and not has_same_labels(verdict.boxes, record)
        and not ((old := previous.get(record.sha256)) and has_same_labels(record.boxes, old))
    }


def _group_images(
    old: list[Record],
    removed: list[Record],
    new: list[Record],
    cache: EmbeddingCache,
    keep_splits: bool,
) -> list[ImageGroup]:
    if failures := cache.compute_missing(old):
        raise UserError(f"{min(failures.values())}. `dvc checkout` restores imported images")
    # Sorted by hash, so that the result does not depend on the names or the order of the files.
    new, assigned = sorted(new, key=lambda record: record.sha256), old + removed
    ids = iter(
        find_groups(assigned, new, cache.get_embeddings(assigned + new), keep_splits).tolist()
    )
    groups: dict[int, ImageGroup] = defaultdict(ImageGroup)
    for record in old:
        groups[next(ids)].old.append(record)
    for record in removed:
        groups[next(ids)].removed.append(record)
    for record in new:
        groups[next(ids)].new.append(record)
    return list(groups.values())


def _describe_empty_splits(records: Sequence[Record]) -> list[str]:
    labelled = [record for record in records if record.split in LABELLED_SPLITS]
    empty = " or ".join(s for s in LABELLED_SPLITS if all(r.split != s for r in labelled))
    if not (labelled and empty):
        return []
    if (group_count := len({record.group for record in labelled})) < len(LABELLED_SPLITS):
        cause = f"Too few scene groups ({group_count}) to fill three splits"
        return [f"{cause}: nothing is in {empty}. Import other scenes."]
    return [f"Nothing is in {empty}. Import images for it, or with no split."]
