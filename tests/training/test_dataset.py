"""From records to batches: the image cache, the sampler, the dataset and its loader."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from helpers import CLASSES, build_record

from firemlops.core.files import write_atomically
from firemlops.core.images import read_rgb
from firemlops.models.design import ModelSpec
from firemlops.models.recipe import Recipe
from firemlops.training.dataset import TrainingDataset, create_loader
from firemlops.training.distributed import DistributedContext
from firemlops.training.image_cache import ImageCache
from firemlops.training.interference import plan_mosaics, write_mosaics
from firemlops.training.memory import get_cache_limit_bytes
from firemlops.training.sampler import StepSampler

IMAGE_BYTES = 64 * 32 * 3


@pytest.fixture
def records(tmp_path):
    """Twenty 200x100 images, the first 16 with a red fire. The first 5 are labelled only for it."""
    records = []
    for index in range(20):
        boxes = [("fire", 40 + 4 * index, 30, 90 + 4 * index, 70)] * (index < 16)
        records.append(build_record(f"{index}.png", boxes, only=("fire",) if index < 5 else None))
        bgr = np.full((100, 200, 3), index, np.uint8)
        for _, x1, y1, x2, y2 in boxes:
            bgr[y1:y2, x1:x2] = (0, 0, 255)
        write_atomically(tmp_path / records[-1].path, cv2.imencode(".png", bgr)[1].tobytes())
    return records


def load_epoch(records, root, max_bytes=10**6, worker_count=0, **sampler_fields):
    images = ImageCache(records, root, 64, max_bytes)
    dataset = TrainingDataset(records, images, ModelSpec("spark", CLASSES, 64), Recipe(scale=0.2))
    sampler = replace(StepSampler(len(records), 8, 8, 0, DistributedContext()), **sampler_fields)
    return [batch for step in create_loader(dataset, sampler, worker_count) for batch in step]


def concatenate(batches, key):
    return torch.cat([batch[key] for batch in batches])


@pytest.mark.parametrize("max_bytes", [10**6, 0])
@pytest.mark.parametrize("mosaic_probability", [0, 1])
def test_each_box_lies_on_its_fire_in_rgb(mosaic_probability, max_bytes, records, tmp_path):
    batches = load_epoch(records, tmp_path, max_bytes, mosaic_probability=mosaic_probability)
    assert len(concatenate(batches, "bboxes")) >= 16 and not concatenate(batches, "cls").any()
    for batch in batches:
        for index, (x, y) in zip(batch["batch_idx"].int(), batch["bboxes"][:, :2], strict=True):
            red, _, blue = batch["img"][index, int(64 * y), int(64 * x)].tolist()
            assert red > blue + 50


@pytest.mark.parametrize(("mosaic_probability", "minimum", "maximum"), [(0, 5, 5), (1, 8, 19)])
def test_a_mosaic_is_labelled_only_for_the_classes_of_all_its_tiles(
    mosaic_probability, minimum, maximum, records, tmp_path
):
    batches = load_epoch(records, tmp_path, mosaic_probability=mosaic_probability)
    labelled = concatenate(batches, "labelled")
    assert len(labelled) == len(records) and labelled[:, 0].all()
    assert minimum <= (~labelled[:, 1]).sum() <= maximum


def test_augmentation_depends_on_the_seed_and_epoch_but_not_on_micro_batches(records, tmp_path):
    first, split, reseeded, later = (
        concatenate(load_epoch(records[:1] * 8, tmp_path, **fields), "img")
        for fields in ({}, {"micro_batch_size": 2}, {"seed": 1}, {"epoch": 1})
    )
    assert first.equal(split) and len(torch.cat([first, reseeded, later]).unique(dim=0)) == 24


@pytest.mark.slow
def test_loader_workers_give_the_same_batches(records, tmp_path):
    expected, actual = (
        load_epoch(records, tmp_path, worker_count=count, mosaic_probability=0.5)
        for count in (0, 2)
    )
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(("image_count", "repeat_count"), [(20, 0), (17, 2)])
def test_the_processes_cover_every_image_in_equally_many_steps(image_count, repeat_count):
    ranks = [[*StepSampler(image_count, 8, 2, 0, DistributedContext(r, 3))] for r in range(3)]
    passes = [indices for plans in ranks for plan in plans for indices in plan.micro_batches]
    assert [*map(len, ranks)] == [3, 3, 3] and {*map(len, passes)} == {1, 2}
    assert set(np.hstack(passes)) == set(range(image_count))
    assert len(np.hstack(passes)) == image_count + repeat_count


def test_the_cache_stores_what_fits_and_a_repeated_image_once(records, tmp_path):
    complete, partial = (
        ImageCache(records * 2, tmp_path, 64, count * IMAGE_BYTES + 1) for count in (20, 3)
    )
    assert (complete.is_complete, complete.byte_count) == (True, 20 * IMAGE_BYTES)
    assert (partial.is_complete, partial.byte_count) == (False, 3 * IMAGE_BYTES)
    for index in range(40):
        assert np.array_equal(complete.read(index), partial.read(index))
        assert complete.read(index)[0, 0, 0] == index % 20


def test_the_cache_limit_is_half_of_what_the_cgroup_leaves(tmp_path):
    for name, text in {
        "proc/self/cgroup": "1:name=systemd:/other\n0::/pod/worker\n",
        "sys/fs/cgroup/pod/memory.max": "1400000\n",
        "sys/fs/cgroup/pod/memory.stat": "anon 900000\nfile 400000\nshmem 100000\n",
        "sys/fs/cgroup/pod/worker/memory.max": "max\n",
    }.items():
        write_atomically(tmp_path / name, text)
    assert get_cache_limit_bytes(is_shared=False, filesystem_root=tmp_path) == 200_000


def test_an_interference_mosaic_carries_its_fire_and_its_boxes(records, tmp_path):
    mosaics = plan_mosaics(records, CLASSES)
    assert len(mosaics) == 16
    for (fire, _), mosaic in zip(mosaics, write_mosaics(mosaics, tmp_path, tmp_path), strict=True):
        ((_, x1, y1, x2, y2),) = mosaic.boxes
        pixels = read_rgb(tmp_path / mosaic.path)[int(y1) : int(y2), int(x1) : int(x2)]
        assert pixels.mean((0, 1)) == pytest.approx((255, 0, 0), abs=8) and mosaic.only == fire.only


def test_hard_negatives_are_tagged_negatives_and_never_partly_labelled_images():
    fire, lamp = build_record("fire", [("fire", 0, 0, 9, 9)]), build_record("lamp", tag="lamp")
    partly_labelled = build_record("cloud", only=("fire",), tag="cloud")
    mosaics = plan_mosaics([fire, lamp, build_record("field"), partly_labelled], CLASSES, count=5)
    assert {tile.name for _, tiles in mosaics for tile in tiles} == {"fire", "lamp"}
    assert len(mosaics) == 5 and plan_mosaics([fire, partly_labelled], CLASSES) == []
