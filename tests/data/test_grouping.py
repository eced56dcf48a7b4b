"""Scene groups from real embeddings, and their effect on the splits of an import."""

import shutil

import cv2
import numpy as np
import pytest
from helpers import draw_test_image

from firemlops.data.catalog.records import (
    LABELLED_SPLITS,
)


def save_images(directory, images, quality=90):
    for name, pixels in images.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(directory / name), pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return directory


def get_splits_by_name(dataset):
    return {record.name: record.split for record in dataset.catalog}


def augment_image(pixels):
    noise = np.random.default_rng(0).normal(0, 12, pixels.shape)
    rotated = cv2.warpAffine(pixels, cv2.getRotationMatrix2D((160, 120), 8, 1), (320, 240))
    return {
        "mirrored": pixels[:, ::-1],
        "rotated": rotated,
        "noisy": (pixels + noise).clip(0, 255).astype(np.uint8),
        "resized": cv2.resize(pixels, (200, 200)),
        "encoded": pixels,
        "all": cv2.resize(rotated[:, ::-1], (640, 640)),
    }


@pytest.mark.parametrize(("keep_splits", "expected_split"), [(True, "held"), (False, "test")])
def test_augmented_copies_of_test_images_never_train(
    keep_splits, expected_split, dataset, tmp_path
):
    originals = {
        f"{split}/{n}.jpg": draw_test_image(n)
        for n, split in enumerate(["test"] * 6 + ["train", "val"])
    }
    dataset.import_source(save_images(tmp_path / "first", originals), "first", negatives=True)
    before = dataset.catalog
    methods = list(augment_image(draw_test_image(0)))
    copies = {
        f"train/{method}.jpg": augment_image(draw_test_image(n))[method]
        for n, method in enumerate(methods)
    }
    save_images(tmp_path / "second", copies, quality=40)
    report = dataset.import_source(tmp_path / "second", "second", keep_splits, negatives=True)
    assert report.splits == {expected_split: 6} and report.audit.spanning_groups == 6
    assert [record for record in dataset.catalog if record.source == "first"] == before


def draw_panning_video(seed, frames=12):
    wide = draw_test_image(seed, width=320 + 8 * frames)
    return [wide[:, 8 * n : 8 * n + 320] for n in range(frames)]


@pytest.fixture
def leaking_videos(tmp_path):
    """Six videos under meaningless names, target spread over the supplied splits."""
    names = np.random.default_rng(0).permutation(72).reshape(6, 12)
    frames = {
        f"{('val', 'test', 'train', 'train')[n % 4]}/{names[video, n]}.jpg": (video, pixels)
        for video in range(6)
        for n, pixels in enumerate(draw_panning_video(video))
    }
    save_images(tmp_path / "videos", {name: pixels for name, (_, pixels) in frames.items()})
    return tmp_path / "videos", {name: video for name, (video, _) in frames.items()}


def test_by_default_no_video_is_in_two_splits(leaking_videos, dataset):
    directory, video_by_name = leaking_videos
    report = dataset.import_source(directory, keep_splits=False, negatives=True)
    assignments = {
        (video_by_name[name], split) for name, split in get_splits_by_name(dataset).items()
    }
    assert len(assignments) == 6 and {split for _, split in assignments} == set(LABELLED_SPLITS)
    assert report.audit.spanning_groups == report.audit.groups and report.audit.moved > 0


def test_keep_splits_keeps_val_and_test_and_holds_their_near_duplicates(leaking_videos, dataset):
    report = dataset.import_source(leaking_videos[0], negatives=True)
    assert report.splits == {"val": 18, "test": 18, "held": 36}
    assert (report.audit.moved, report.audit.held) == (0, 36) and "train" in report.warnings[0]


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["train/a.rf.1.jpg", "test/a.rf.2.jpg"], {}),
        (["train/yard_mp4-1.jpg", "test/yard_mp4-900.jpg"], {}),
        (["train/yard/1.jpg", "test/yard/2.jpg"], {"pattern": "{sequence}/*"}),
    ],
)
def test_names_group_dissimilar_images(names, options, dataset, tmp_path):
    directory = save_images(
        tmp_path / "set", {name: draw_test_image(n) for n, name in enumerate(names)}
    )
    assert dataset.import_source(directory, negatives=True, **options).splits == {
        "test": 1,
        "held": 1,
    }


def test_a_new_image_that_links_train_to_test_is_held(dataset, tmp_path):
    first = {"train/a.rf.1.jpg": draw_test_image(0), "test/b.jpg": draw_test_image(1)}
    dataset.import_source(save_images(tmp_path / "first", first), "first", negatives=True)
    link = save_images(tmp_path / "link", {"a.rf.2.jpg": draw_test_image(1)[:, ::-1]})
    assert dataset.import_source(link, "link", False, negatives=True).splits == {"held": 1}
    assert len({record.group for record in dataset.catalog if record.split != "held"}) == 2


def test_a_reviewed_pool_frame_never_trains_once_its_group_is_in_test(dataset, tmp_path):
    pool = {
        "a.rf.1.jpg": draw_test_image(0),
        "b.jpg": draw_test_image(1),
        "c.jpg": cv2.blur(draw_test_image(2), (40, 40)),
    }
    dataset.import_source(save_images(tmp_path / "pool", pool), "pool", unlabelled=True)
    test = save_images(tmp_path / "new", {"test/a.rf.2.jpg": draw_test_image(1)[:, ::-1]})
    dataset.import_source(test, "new", negatives=True)
    for record in dataset.catalog:
        if record.boxes is None:
            dataset.add_verdict(record)
    expected = {"a.rf.1.jpg": "held", "b.jpg": "held", "c.jpg": "train", "test/a.rf.2.jpg": "test"}
    assert get_splits_by_name(dataset) == expected


@pytest.mark.slow
@pytest.mark.parametrize("cloud", [0, 1])
def test_similar_skies_do_not_become_one_group(cloud, dataset, tmp_path):
    random, skies = np.random.default_rng(0), {}
    for n in range(200):
        ends = np.array([(215, 130, 70), (240, 220, 200)]) + random.normal(0, 10, (2, 3))
        clear = np.linspace(*ends, 120)[:, None] + random.normal(0, 2, (120, 160, 3))
        cover = cloud * cv2.resize(random.normal(size=(6, 8)), (160, 120)).clip(0, 1)[..., None]
        skies[f"{n}.jpg"] = (clear * (1 - cover) + 245 * cover).clip(0, 255).astype(np.uint8)
    report = dataset.import_source(
        save_images(tmp_path / "skies", skies), keep_splits=False, negatives=True
    )
    assert report.audit.largest_group <= 30 and len(report.splits) == 3


def test_too_few_groups_for_three_splits_are_reported(dataset, tmp_path):
    directory = save_images(
        tmp_path / "one", {f"{n}.jpg": pixels for n, pixels in enumerate(draw_panning_video(0))}
    )
    report = dataset.import_source(directory, keep_splits=False, negatives=True)
    assert report.splits == {"train": 12} and "Too few scene groups (1)" in report.warnings[0]


@pytest.mark.slow
def test_file_names_make_no_difference_to_the_splits(dataset, scenes, tmp_path):
    other = type(dataset)(tmp_path / "other")
    for target, rename in ((dataset, str), (other, lambda number: str(999 - number))):
        directory = tmp_path / f"for-{target.root.name}"
        directory.mkdir()
        for number, image in enumerate(sorted(scenes.rglob("*.jpg"))[:60]):
            shutil.copy(image, directory / f"{rename(number)}.jpg")
        target.import_source(directory, keep_splits=False, negatives=True)
    assert [r.split for r in dataset.catalog] == [r.split for r in other.catalog]
