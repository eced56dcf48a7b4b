"""Indexes a dataset's files, and resolves the image names in its label files."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from firemlops.core.images import IMAGE_SUFFIXES
from firemlops.data.catalog.records import LABELLED_SPLITS, Split
from firemlops.inference.video import VIDEO_SUFFIXES

_SPLIT_WORD = re.compile(r"(train|val|test)(?:id|idation|ing)?[-_]?\d*", re.IGNORECASE)


def parse_split_name(*words: str) -> Split | None:
    """Return the split of the last of `words` that names one, such as `valid` or `test2017`."""
    for word in reversed(words):
        if match := _SPLIT_WORD.fullmatch(word):
            return next(split for split in LABELLED_SPLITS if split == match[1].lower())
    return None


def infer_split_from_file(file: Path) -> Split | None:
    """For a file that labels a whole split, such as `instances_val2017.json`."""
    return parse_split_name(*re.split(r"[-_. ]", file.stem))


def infer_split_from_path(path: Path) -> Split | None:
    """For a dataset given as `set/test`, `test.zip`, or `set/test/x` beside `set/train`."""
    if split := parse_split_name(path.stem if path.suffix.lower() == ".zip" else path.name):
        return split
    for parent in path.parents[:2]:
        split = parse_split_name(parent.name)
        siblings = (parse_split_name(sibling.name) for sibling in parent.parent.glob("*/"))
        if split and any(other not in (None, split) for other in siblings):
            return split
    return None


class ImageNotFoundError(ValueError):
    """No image in the dataset matches a name in a label file."""


class DatasetIndex:
    def __init__(self, root: Path, files: Sequence[Path]) -> None:
        self.root, self.files = root, files
        self.images = self.list_files(*IMAGE_SUFFIXES)
        self.videos = self.list_files(*VIDEO_SUFFIXES)

    def list_files(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def get_relative_parts(self, file: Path) -> tuple[str, ...]:
        return file.parts[len(self.root.parts) :]

    def infer_split(self, file: Path) -> Split | None:
        return parse_split_name(*self.get_relative_parts(file)[:-1])

    def find_image(self, name: str, label_file: Path) -> Path:
        """Match the longest path suffix, since label files contain other machines' paths."""
        parts = _normalize_name(name).replace("\\", "/").split("/")
        tails = ("/".join(parts[start:]) for start in range(max(0, len(parts) - 50), len(parts)))
        tail = next((tail for tail in tails if tail in self._images_by_tail), "")
        matches = self._images_by_tail.get(tail, [])
        if len(matches) > 1:
            matches = self._find_nearest(tail, label_file)
        if len(matches) > 1:
            split = infer_split_from_file(label_file) or self.infer_split(label_file)
            matches = [image for image in matches if self.infer_split(image) == split] or matches
        if len(matches) > 1:
            matches = [image for image in matches if name.endswith(image.name)] or matches
        # Splits often reuse names, and a label in one is never for an image in another.
        if label_file.is_relative_to(self.root) and (split := self.infer_split(label_file)):
            matches = [image for image in matches if self.infer_split(image) in (split, None)]
        if len(matches) > 1:
            raise ValueError(f"'{name}' could be {matches[0]} or {matches[1]}")
        if not matches:
            raise ImageNotFoundError(f"found no image named '{name[:200]}'")
        return matches[0]

    def _find_nearest(self, tail: str, label_file: Path) -> list[Path]:
        """Return the images at `tail` with the deepest common ancestor with `label_file`."""
        nearby = (self._images_by_directory.get((tail, str(path))) for path in label_file.parents)
        return next(filter(None, nearby), self._images_by_tail[tail])

    @cached_property
    def _images_by_tail(self) -> dict[str, list[Path]]:
        """The images by every suffix of their paths, with and without the extension."""
        index = defaultdict(list)
        for image in (*self.images, *self.videos):
            parts = [_normalize_name(part) for part in self.get_relative_parts(image)]
            for start in range(len(parts)):
                tail = "/".join(parts[start:])
                index[tail].append(image)
                index[tail.rpartition(".")[0]].append(image)
        return dict(index)

    @cached_property
    def _images_by_directory(self) -> dict[tuple[str, str], list[Path]]:
        index = defaultdict(list)
        for tail, images in self._images_by_tail.items():
            for image in images if len(images) > 1 else ():
                directory = str(image)
                for _ in self.get_relative_parts(image):
                    directory = directory.rpartition(os.sep)[0]
                    index[tail, directory].append(image)
        return dict(index)


def _normalize_name(name: str) -> str:
    # macOS stores accents and Hangul decomposed, and Windows ignores case.
    return unicodedata.normalize("NFC", name).casefold()
