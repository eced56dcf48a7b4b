"""Groups for a dataset that is not imported."""

import cv2
from helpers import draw_test_image, scan_dataset

from firemlops.workspace.datasets.scene_groups import assign_image_groups


def test_only_a_mirrored_copy_is_grouped_with_its_original(tmp_path):
    images = [draw_test_image(0), draw_test_image(0)[:, ::-1], draw_test_image(1)]
    for split, pixels in zip(("test", "train", "val"), images, strict=True):
        (tmp_path / split).mkdir()
        cv2.imwrite(tmp_path / split / "a.jpg", pixels)
    original, mirrored, other = assign_image_groups(scan_dataset(tmp_path, negatives=True).records)
    assert original.group == mirrored.group != other.group
