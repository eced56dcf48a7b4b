"""Makes a large dataset from a YOLO dataset, by rolling each image by random offsets.

Labels are copied unchanged, so the result serves only for timing.
"""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from firemlops.core.images import find_files
from firemlops.data.formats.dataset_index import DatasetIndex
from firemlops.data.formats.yolo import find_label_files


def write_shifted_images(dataset: Path, output_directory: Path, seeds: range) -> None:
    originals = list(find_label_files(DatasetIndex(dataset, find_files(dataset))).items())
    output_directory.mkdir(exist_ok=True)
    (output_directory / "classes.txt").write_text("fire\nsmoke\n")

    def write_image(seed: int) -> None:
        image_file, label_file = originals[seed % len(originals)]
        offsets = np.random.default_rng(seed).integers(1000, size=2)
        pixels = np.roll(cv2.imread(str(image_file)), offsets, (0, 1))
        cv2.imwrite(str(output_directory / f"{seed}.jpg"), pixels)
        shutil.copyfile(label_file, output_directory / f"{seed}.txt")

    with ThreadPoolExecutor() as executor:
        list(executor.map(write_image, seeds))
