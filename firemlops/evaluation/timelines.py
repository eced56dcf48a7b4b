"""Sorts the frames of each sequence by timestamp."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from firemlops.data.catalog.records import Record


def build_timelines(records: Sequence[Record]) -> Iterator[tuple[np.ndarray, float]]:
    """Yield each timed sequence's record indices in time order, and its seconds per frame."""
    sequences = defaultdict(list)
    for index, record in enumerate(records):
        seconds = record.time.timestamp() if record.time else record.seconds
        if record.sequence and seconds is not None:
            sequences[record.camera, record.sequence, bool(record.time)].append((seconds, index))
    for frames in sequences.values():
        timestamps, indices = map(np.array, zip(*sorted(frames), strict=True))
        if len(intervals := np.diff(np.unique(timestamps))):
            # The median excludes gaps in the recording from the monitored time.
            yield indices, float(np.median(intervals))


def mark_run_starts(flags: np.ndarray) -> np.ndarray:
    """Return a mask of the first element of each run of true values in `flags`."""
    return flags & ~np.append(False, flags[:-1])
