"""The buffer of collected frames."""

from firemlops.data.catalog.inbox import FrameMetadata, Inbox


def test_the_daily_quota_is_shared_and_counts_discarded_frames(tmp_path):
    first, second, metadata = Inbox(tmp_path), Inbox(tmp_path), FrameMetadata(name="north")
    assert first.add_frame(b"a", ".jpg", metadata, quota=2)
    assert not second.add_frame(b"a", ".jpg", metadata, quota=2)
    ((image, stored_metadata),) = second.list_pending_frames().items()
    assert (image.read_bytes(), stored_metadata) == (b"a", metadata)

    second.discard_frame(image)
    assert first.list_pending_frames() == {}
    assert second.add_frame(b"b", ".jpg", metadata, quota=2)
    assert not first.add_frame(b"c", ".jpg", metadata, quota=2)
