"""Augmented training batches, and the loader that prepares them."""

import multiprocessing
from collections.abc import Callable, Sequence
from functools import cache

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from firemlops.data.catalog.records import Record
from firemlops.models.design import ModelSpec
from firemlops.models.heads.base import Batch
from firemlops.models.recipe import Recipe
from firemlops.training.augmentation import AffineTransform, ColourTransform
from firemlops.training.image_cache import ImageCache
from firemlops.training.sampler import StepPlan, StepSampler


class TrainingDataset(Dataset[list[Batch]]):
    """An item is one optimiser step's micro-batches, with `img` as uint8 (n, height, width, 3)."""

    def __init__(
        self, records: Sequence[Record], images: ImageCache, spec: ModelSpec, recipe: Recipe
    ) -> None:
        self.images, self.imgsz, self.recipe = images, spec.imgsz, recipe
        self.labelled = np.array([[r.is_labelled_for([c]) for c in spec.classes] for r in records])
        self.boxes = []  # for each image, rows of class index and xyxy in the cached pixels
        for record, size_wh in zip(records, images.sizes_wh, strict=True):
            rows = [(spec.classes.index(label), *xyxy) for label, *xyxy in record.boxes or ()]
            scale_xy = size_wh / (record.width, record.height)
            self.boxes.append(np.reshape(rows, (-1, 5)) * (1, *scale_xy, *scale_xy))

    def __getitem__(self, plan: StepPlan) -> list[Batch]:
        # Without a complete cache, mosaics reuse this step's images, so each is decoded only once.
        tile_choices = len(self.boxes) if self.images.is_complete else np.hstack(plan.micro_batches)
        read_image = cache(self.images.read)
        batches = []
        for indices in plan.micro_batches:
            samples = []
            for index in indices:
                generator = np.random.default_rng([*plan.seed, index + 1])
                is_mosaic = generator.random() < plan.mosaic_probability
                tiles = [index, *generator.choice(tile_choices, 3 if is_mosaic else 0)]
                samples.append(self._augment(tiles, read_image, generator))
            batches.append(_collate(samples))
        return batches

    def _augment(
        self,
        tiles: list[int],
        read_image: Callable[[int], np.ndarray],
        generator: np.random.Generator,
    ) -> tuple[np.ndarray, ...]:
        """The pixels, the boxes' classes and normalised xyxy, and the labelled-class mask."""
        sizes_wh, boxes = self.images.sizes_wh[tiles], [self.boxes[index] for index in tiles]
        affine = AffineTransform.sample(sizes_wh, self.imgsz, self.recipe, generator)
        colour = ColourTransform.sample(self.recipe, generator)
        pixels = colour.apply(affine.warp_arrays([read_image(index) for index in tiles]))
        xyxy, is_visible = affine.warp_boxes([rows[:, 1:] for rows in boxes])
        classes = np.concatenate(boxes)[is_visible, :1]
        return pixels, classes, xyxy[is_visible] / self.imgsz, self.labelled[tiles].all(0)


def _collate(samples: Sequence[tuple[np.ndarray, ...]]) -> Batch:
    pixels, classes, xyxy, labelled = zip(*samples, strict=True)
    top_left, bottom_right = torch.from_numpy(np.concatenate(xyxy)).float().chunk(2, 1)
    return {
        "img": torch.from_numpy(np.stack(pixels)),
        "batch_idx": torch.from_numpy(np.repeat(range(len(xyxy)), [*map(len, xyxy)])).float(),
        "cls": torch.from_numpy(np.concatenate(classes)).float(),
        "bboxes": torch.cat([(top_left + bottom_right) / 2, bottom_right - top_left], 1),
        "confidence": torch.ones(len(top_left)),
        "labelled": torch.from_numpy(np.stack(labelled)),
    }


def create_loader(
    dataset: TrainingDataset, sampler: StepSampler, worker_count: int, pin_memory: bool = False
) -> DataLoader[list[Batch]]:
    # Otherwise each worker imports torch again.
    multiprocessing.set_forkserver_preload([__name__])
    return DataLoader(
        dataset,
        batch_size=None,
        sampler=sampler,
        num_workers=worker_count,
        persistent_workers=worker_count > 0,
        pin_memory=pin_memory,
        worker_init_fn=_disable_opencv_threads,
        generator=torch.Generator(),  # leaves the global one to the network
    )


def _disable_opencv_threads(worker_id: int) -> None:
    cv2.setNumThreads(0)
