"""Lists a dataset's images and video frames, each with its raw labels and capture metadata."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from firemlops.data.catalog.records import Split
from firemlops.data.formats import capture_metadata, coco, csv_table, furg, voc, yolo
from firemlops.data.formats.capture_metadata import CaptureMetadata, PathPattern, is_exported
from firemlops.data.formats.dataset_index import DatasetIndex
from firemlops.data.formats.raw_labels import ImageLabels, LabelSet
from firemlops.data.importing.box_placement import LabelFrame
from firemlops.data.importing.video_frames import build_sequence_name, sample_frames
from firemlops.errors import UserError

# The first reader that labels any image is used_files.
READERS: dict[str, Callable[[DatasetIndex, Sequence[str] | None], LabelSet]] = {
    "yolo": yolo.read_yolo,
    "voc": voc.read_voc,
    "coco": coco.read_coco,
    "csv": csv_table.read_csv_labels,
}


@dataclass(frozen=True)
class ScanOptions:
    class_names: Sequence[str] | None = None  # the source's own, in the order of its ids
    renames: Mapping[str, str] = field(default_factory=dict)
    only: Sequence[str] | None = None  # the workspace's classes that it labels
    unlabelled: bool = False
    negatives: bool = False
    format: str | None = None
    label_frame: LabelFrame | None = None
    every_seconds: float = 1.0
    pattern: str | None = None
    metadata: Path | None = None
    capture_metadata: CaptureMetadata = field(default_factory=dict)  # for every image
    # From earlier imports to the source. Entries that no longer match a class are ignored.
    previous_renames: Mapping[str, str] = field(default_factory=dict)
    previous_only: Sequence[str] | None = None


class Sample(NamedTuple):
    name: str
    file: Path
    labels: ImageLabels | None
    split: Split | None
    capture_metadata: CaptureMetadata


class DatasetListing:
    def __init__(
        self,
        index: DatasetIndex,
        options: ScanOptions,
        work_directory: Path,
        default_split: Split | None,
    ) -> None:
        """`default_split` applies if the dataset itself names no split."""
        self.warnings: list[str] = []
        self._index, self._options, self._work_directory = index, options, work_directory
        self._pattern = PathPattern(options.pattern) if options.pattern else None
        self.format, self.labels = self._detect_format()
        self._metadata = self._read_metadata()
        # A video among labelled images is assumed to be a preview.
        videos = [] if self.labels.by_image else index.videos
        self.samples = [self._build_sample(image) for image in index.images]
        for video in videos:
            try:
                self._add_frames(video)
            except UserError as error:
                self.labels.problems.append(str(error))
        if default_split and not any(sample.split for sample in self.samples):
            self.samples = [sample._replace(split=default_split) for sample in self.samples]
        used_files = {*index.images, *videos, *self.labels.files}
        self.skipped = [self._get_relative_name(f) for f in index.files if f not in used_files]

    def _detect_format(self) -> tuple[str, LabelSet]:
        options, index = self._options, self._index
        # The labels of negatives are read only to reject images that have boxes of any class.
        names = ["object"] if options.negatives else options.class_names
        formats = [options.format] if options.format else list(READERS)
        for name in formats if index.images and not options.unlabelled else ():
            label_set = READERS[name](index, names)
            if label_set.by_image:
                return name, label_set
            if label_set.problems:
                raise UserError(f"no label matches an image, such as {label_set.problems[0]}")
        if options.unlabelled or options.negatives or not index.images:
            return "images" if index.images else "video", LabelSet()
        raise UserError(
            f"{index.root}: found no {'/'.join(formats).upper()} labels. Add --unlabelled for "
            "frames without labels, or --negatives for images known to show no fire or smoke"
        )

    def _read_metadata(self) -> dict[Path, CaptureMetadata]:
        path = self._options.metadata
        by_file: dict[Path, CaptureMetadata] = {}
        default_files = [file for file in self._index.files if file.name.lower() == "metadata.csv"]
        for file in [path.resolve()] if path else default_files:
            table = capture_metadata.read_metadata_table(file, self._index, required=bool(path))
            by_file |= table
            self.labels.files.update([file] if table else [])
            rows = (row for row in table.values() if not is_exported(row))
            if columns := sorted({name for row in rows for name, _ in row.get("metadata", ())}):
                self.warnings.append(
                    f"{file.name}: columns stored as metadata, which affects no split or label: "
                    f"{', '.join(columns)}"
                )
        return by_file

    def _get_relative_name(self, file: Path) -> str:
        # A name in a legacy encoding cannot be stored in JSON as it is.
        return "/".join(self._index.get_relative_parts(file)).encode(errors="replace").decode()

    def _get_capture_metadata(self, file: Path) -> CaptureMetadata:
        parsed = self._pattern.parse_path(self._get_relative_name(file)) if self._pattern else {}
        return self._options.capture_metadata | parsed | self._metadata.get(file, {})

    def _build_sample(self, image: Path) -> Sample:
        name, labels = self._get_relative_name(image), self.labels.by_image.get(image)
        fields: CaptureMetadata = {"sequence": capture_metadata.parse_sequence_name(name)}
        fields |= (labels.capture_metadata if labels else {}) | self._get_capture_metadata(image)
        # An export's fold files list train images as val, so only its directories give splits.
        listed_split = labels.split if labels and not is_exported(fields) else None
        split = listed_split or self._index.infer_split(image)
        return Sample(name, image, labels, split, fields)

    def _add_frames(self, video: Path) -> None:
        labels, split = self._read_video_labels(video), self._index.infer_split(video)
        video_name = self._get_relative_name(video)
        fields: CaptureMetadata = {"sequence": build_sequence_name(video, video_name)}
        fields |= self._get_capture_metadata(video)
        stem, _, suffix = video_name.rpartition(".")
        for number, seconds, jpeg in sample_frames(video, self._options.every_seconds):
            file = self._work_directory / f"frame-{len(self.samples)}.jpg"
            file.write_bytes(jpeg)
            start = fields.get("time")
            timing = {"seconds": seconds, "time": start and start + timedelta(seconds=seconds)}
            name = f"{stem}_{suffix}-{number:06}.jpg"
            self.samples.append(Sample(name, file, labels.get(number), split, fields | timing))

    def _read_video_labels(self, video: Path) -> dict[int, ImageLabels]:
        file = video.with_suffix(".xml")
        if self._options.unlabelled or not file.is_file():
            return {}
        name = (self._options.class_names or ["fire"])[0]
        if labels := furg.read_furg(file, name):
            self.labels.declared_classes.add(name)
            self.labels.files.add(file)
        return labels
