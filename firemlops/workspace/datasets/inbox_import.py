"""Imports the frames that `detect --collect` has saved."""

from dataclasses import replace

from firemlops.data.catalog.inbox import COLLECTED_SOURCE, Inbox
from firemlops.data.importing.samples import ScanOptions
from firemlops.data.importing.scan import open_dataset
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.ingest import add_source


def import_inbox(workspace: Workspace) -> int:
    """Return the number of frames that were added. The caller holds the writer lock."""
    inbox = Inbox(workspace.inbox)
    if not (pending := inbox.list_pending_frames()):
        return 0
    fields = {image.name: row.model_dump(exclude={"format"}) for image, row in pending.items()}
    options = ScanOptions(unlabelled=True)
    with open_dataset(inbox.frames_directory, workspace.params.classes, options) as scan:
        # Frames that were saved after `pending` was listed are left for the next call.
        records = [r.model_copy(update=fields[r.name]) for r in scan.records if r.name in fields]
        report = add_source(workspace, COLLECTED_SOURCE, replace(scan, records=records), False)
    for image in pending:
        inbox.discard_frame(image)
    return report.images
