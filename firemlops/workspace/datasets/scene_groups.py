"""Groups the images of a dataset that is evaluated without being imported."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from firemlops.data.catalog.records import Record
from firemlops.data.embedding_cache import EmbeddingCache
from firemlops.data.splits.grouping import assign_group_ids
from firemlops.workspace.datasets.embeddings import get_embedding_network_file


def assign_image_groups(records: Sequence[Record]) -> list[Record]:
    """Return `records`, whose paths are absolute, with the groups that an import would find."""
    with TemporaryDirectory(prefix="firemlops-") as directory:
        cache = EmbeddingCache(Path(), Path(directory), get_embedding_network_file)
        return assign_group_ids(records, cache.compute_embeddings(records))
