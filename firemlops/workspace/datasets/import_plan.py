"""Plans an import against the data that a workspace stores."""

from functools import partial

from firemlops.data.importing.plan import ImportPlan, StoredData, build_import_plan
from firemlops.data.importing.scan import Scan
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.catalog import load_verdicts, read_imported_records
from firemlops.workspace.datasets.embeddings import open_embedding_cache
from firemlops.workspace.datasets.removed import read_removed_records


def plan_import(workspace: Workspace, name: str, scan: Scan, keep_splits: bool) -> ImportPlan:
    records, verdicts = read_imported_records(workspace), load_verdicts(workspace)
    cache, read_removed = open_embedding_cache(workspace), partial(read_removed_records, workspace)
    stored = StoredData(records, verdicts, workspace.params.classes, cache, read_removed)
    return build_import_plan(stored, name, scan, keep_splits, workspace.params.evaluate.small_area)
