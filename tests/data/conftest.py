import pytest
from helpers import CLASSES

from firemlops.data.catalog.builder import build_catalog
from firemlops.data.catalog.records import MANIFEST, Record, read_rows
from firemlops.data.catalog.verdicts import ReviewAnnotation
from firemlops.data.embedding_cache import EmbeddingCache
from firemlops.data.importing.plan import StoredData, build_import_plan
from firemlops.data.importing.samples import ScanOptions
from firemlops.data.importing.scan import open_dataset
from firemlops.data.importing.staging import publish_source, stage_source
from firemlops.workspace.datasets.embeddings import get_embedding_network_file


class UnversionedDataset:
    """Sources in a plain directory, imported by the data package without git or DVC."""

    def __init__(self, root):
        self.root, self.verdicts = root, {}

    @property
    def imported(self):
        manifests = sorted(self.root.glob(f"data/sources/*/{MANIFEST}"))
        return [record for manifest in manifests for record in read_rows(manifest, Record)]

    @property
    def catalog(self):
        return build_catalog(self.imported, self.verdicts, CLASSES)

    def import_source(self, path, name="source", keep_splits=True, **options):
        with open_dataset(path, CLASSES, ScanOptions(**options)) as scan:
            return self.import_scan(name, scan, keep_splits)

    def import_scan(self, name, scan, keep_splits):
        cache = EmbeddingCache(self.root, self.root / "embeddings", get_embedding_network_file)
        stored = StoredData(self.imported, self.verdicts, CLASSES, cache, lambda _: [])
        plan = build_import_plan(stored, name, scan, keep_splits, small_area=0.005)
        if plan.has_changes:
            staged = self.root / f"staging-{len(list(self.root.iterdir()))}" / name
            stage_source(staged, plan.kept, plan.added, None)
            publish_source(staged, self.root / "data" / "sources" / name)
        return plan.report

    def add_verdict(self, record, **fields):
        self.verdicts[record.sha256] = ReviewAnnotation(
            sha256=record.sha256, boxes=(), synced_by="", synced_at=0, model_version=1, **fields
        )


@pytest.fixture
def dataset(tmp_path_factory):
    return UnversionedDataset(tmp_path_factory.mktemp("dataset"))
