"""The import of collected frames."""

import pytest
from helpers import write_image

from firemlops.data.catalog.inbox import FrameMetadata, Inbox
from firemlops.workspace.datasets.catalog import load_catalog
from firemlops.workspace.datasets.inbox_import import import_inbox


@pytest.mark.slow
def test_collected_frames_enter_the_pool_once_with_their_metadata(workspace, tmp_path):
    content = write_image(tmp_path / "a.jpg", 0).read_bytes()
    metadata = FrameMetadata(name="a.jpg", camera="north")
    Inbox(workspace.inbox).add_frame(content, ".jpg", metadata, quota=1)
    assert [import_inbox(workspace), import_inbox(workspace)] == [1, 0]
    (record,) = load_catalog(workspace)
    assert (record.source, record.split, record.camera) == ("collected", "pool", "north")
