"""Counts the images and labels of each source."""

from collections import Counter, defaultdict
from typing import Any

from firemlops.data.catalog.records import Record


def summarize_sources(imported: list[Record], catalog: list[Record]) -> list[dict[str, Any]]:
    by_hash = {record.sha256: record for record in catalog}
    by_source = defaultdict(list)
    for record in imported:
        by_source[record.source].append(by_hash[record.sha256])
    return [
        {
            "name": name,
            "images": len(records),
            "boxes": sum(len(record.boxes or ()) for record in records),
            "negatives": sum(record.boxes == () for record in records),
            "groups": len({record.group for record in records}),
            "splits": dict(Counter(record.split for record in records)),
            "only": sorted({label for record in records for label in record.only or ()}) or None,
            "tags": dict(Counter(record.tag for record in records if record.tag)),
        }
        for name, records in by_source.items()
    ]
