"""Converts a user's dataset to records without copying it, and quarantines invalid images."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from firemlops.core.images import find_files, read_rgb
from firemlops.core.parallel import map_capturing_errors
from firemlops.data.catalog.records import Box, Record
from firemlops.data.formats.archive import unpack_archive
from firemlops.data.formats.capture_metadata import is_exported, parse_original_name
from firemlops.data.formats.dataset_index import DatasetIndex, infer_split_from_path
from firemlops.data.importing.box_placement import LabelFrame, convert_boxes, infer_label_frame
from firemlops.data.importing.class_mapping import ClassMapping, map_classes, resolve_class_names
from firemlops.data.importing.image_metadata import ImageMetadata, SizesByHash, inspect_image
from firemlops.data.importing.samples import DatasetListing, Sample, ScanOptions
from firemlops.errors import UserError
from firemlops.inference.video import VIDEO_SUFFIXES


@dataclass(frozen=True)
class Scan:
    """Only the images' headers have been read. `quarantine_undecodable` checks their pixels."""

    display_root: Path  # the dataset's path in messages
    # Paths are absolute. A labelled image without a supplied split has `pool` until assignment.
    records: list[Record]
    format: str = "images"
    quarantined: list[str] = field(default_factory=list)  # each names a file and the cause
    flagged: list[str] = field(default_factory=list)  # usable, under a declared assumption
    missing_labels: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # files that are neither images nor labels
    repairs: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    is_export: bool = False  # `firemlops export` wrote it, so its splits are final

    def __post_init__(self) -> None:
        if not self.records:
            raise UserError(f"no image can be used, such as {self.quarantined[0]}")

    def format_location(self, record: Record) -> str:
        return str(self.display_root / record.name)

    def quarantine_images(self, failures: Mapping[str, str]) -> Scan:
        """Drop the records in `failures`, which maps hashes to `PATH: CAUSE` messages."""
        problems = [
            f"{self.format_location(record)}: {failures[record.sha256].rpartition(': ')[2]}"
            for record in self.records
            if record.sha256 in failures
        ]
        records = [record for record in self.records if record.sha256 not in failures]
        return replace(self, records=records, quarantined=self.quarantined + problems)

    def quarantine_undecodable(self) -> Scan:
        results = map_capturing_errors(lambda r: read_rgb(Path(r.path), 8).shape, self.records)
        pairs = zip(self.records, results, strict=True)
        return self.quarantine_images({r.sha256: e for r, e in pairs if isinstance(e, str)})


@contextmanager
def open_dataset(
    path: Path, classes: Sequence[str], options: ScanOptions, known_sizes: SizesByHash | None = None
) -> Iterator[Scan]:
    """Unpacked files, video frames and upright copies are deleted when the context exits."""
    if not path.exists():
        raise UserError(f"{path}: no such directory or file")
    # The name of a symlink may give the split, so `abspath` is tried before `resolve`.
    absolute, path = Path(os.path.abspath(path)), path.resolve()  # noqa: PTH100
    default_split = infer_split_from_path(absolute) or infer_split_from_path(path)
    with tempfile.TemporaryDirectory(prefix="firemlops-") as name:
        work_directory = Path(name).resolve()
        unpacked = work_directory / "unpacked"

        def format_message(message: str) -> str:
            return message.replace(str(unpacked), str(path))

        try:
            index = _index_dataset(path, unpacked)
            listing = DatasetListing(index, options, work_directory, default_split)
            scanner = _Scanner(listing, classes, options, Path(format_message(str(index.root))))
            scan = scanner.scan_images(work_directory, known_sizes or {})
        except UserError as error:
            raise UserError(format_message(str(error))) from error
        yield replace(scan, quarantined=list(map(format_message, scan.quarantined)))


def _index_dataset(path: Path, unpacked: Path) -> DatasetIndex:
    if path.is_dir():
        index = DatasetIndex(path, find_files(path))
    elif path.suffix.lower() == ".zip":
        unpack_archive(path, unpacked)
        index = DatasetIndex(unpacked, find_files(unpacked))
    elif path.suffix.lower() in VIDEO_SUFFIXES:
        index = DatasetIndex(path.parent, [path])
    else:
        raise UserError(f"{path}: expected the dataset's directory, a zip file or a video")
    if not (index.images or index.videos):
        raise UserError(f"{path}: holds no images (JPEG, PNG, BMP, WebP or TIFF) and no video")
    return index


@dataclass
class _Scanner:
    listing: DatasetListing
    classes: Sequence[str]
    options: ScanOptions
    display_root: Path
    flagged: list[str] = field(default_factory=list)
    repairs: Counter[str] = field(default_factory=Counter)

    def scan_images(self, directory: Path, sizes: SizesByHash) -> Scan:
        samples, quarantined = self.listing.samples, list(self.listing.labels.problems)
        try:
            self._match_classes()
        except UserError as error:
            raise UserError(f"{self.display_root}: {error}") from error
        images = map_capturing_errors(lambda s: inspect_image(s.file, directory, sizes), samples)
        quarantined += [result for result in images if isinstance(result, str)]
        usable = [(s, i) for s, i in zip(samples, images, strict=True) if not isinstance(i, str)]

        # Assumes that one tool labelled all images, so a frame inferred for some applies to all.
        frames = {infer_label_frame(s.labels, image) for s, image in usable if s.labels} - {None}
        self.default_frame: LabelFrame = "stored" if frames == {"stored"} else "upright"
        records = []
        for sample, image in usable:
            try:
                records.append(self._build_record(sample, image))
            except UserError as error:
                quarantined.append(str(error))
        has_labels = any(sample.labels for sample in samples)
        return Scan(
            display_root=self.display_root,
            records=records,
            format=self.listing.format,
            quarantined=quarantined,
            flagged=self.flagged,
            missing_labels=[r.name for r in records if r.boxes is None and has_labels],
            skipped=self.listing.skipped,
            repairs=+self.repairs,
            warnings=self.listing.warnings,
            is_export=any(is_exported(sample.capture_metadata) for sample in samples),
        )

    def _match_classes(self) -> None:
        options, listing = self.options, self.listing
        self.mapping: ClassMapping = {}
        if not (options.negatives or options.unlabelled):
            used = {box.name for s in listing.samples if s.labels for box in s.labels.boxes}
            declared = listing.labels.declared_classes | set(options.class_names or ())
            # YOLO's class ids depend on the whole list, while COCO often has unused categories.
            required = used | (declared if listing.format == "yolo" else set())
            self.mapping = map_classes(
                required, declared, self.classes, options.renames, options.previous_renames
            )
        # A class that the source never names is treated as unlabelled.
        mapped = set(filter(None, self.mapping.values()))
        previous = {name.casefold() for name in options.previous_only or ()}
        self.only = {name for name in mapped if name.casefold() in previous} or mapped
        if options.only:
            self.only = resolve_class_names(options.only, self.classes, "--only")

    def _build_record(self, sample: Sample, image: ImageMetadata) -> Record:
        boxes, fields = self._convert_labels(sample, image), dict(sample.capture_metadata)
        declared = fields.pop("only", None) or (sample.labels and sample.labels.only)
        only = resolve_class_names(declared, self.classes, sample.name) if declared else self.only
        labelled = sorted(only | {box.label for box in boxes or ()})
        is_partial = boxes is not None and only and len(labelled) < len(self.classes)
        self.repairs["turned_upright"] += image.orientation != 1
        group = fields.pop("group", None) or parse_original_name(sample.name) or image.sha256[:16]
        return Record(
            sha256=image.sha256,
            original_sha256=image.original_sha256,
            path=str(image.path),
            name=sample.name,
            width=image.width,
            height=image.height,
            group=group,
            split="pool" if boxes is None else sample.split or "pool",
            boxes=boxes,
            only=tuple(labelled) if is_partial else None,
            classes=tuple(sorted(self.classes)),
            **fields,
        )

    def _convert_labels(self, sample: Sample, image: ImageMetadata) -> tuple[Box, ...] | None:
        labels = sample.labels
        if self.options.negatives:
            if labels and (labels.boxes or labels.error_message):
                raise UserError(f"{labels.location}: has labels, which contradicts --negatives")
            return ()
        if labels is None:
            return None
        frame = infer_label_frame(labels, image) or self.options.label_frame
        boxes, clipped = convert_boxes(labels, image, frame or self.default_frame, self.mapping)
        if boxes and image.orientation != 1 and not frame:
            self.flagged.append(
                f"{sample.name}: has an EXIF orientation, and its boxes were assumed to be in the "
                f"{self.default_frame} frame. Set --label-frame to specify it"
            )
        self.repairs["boxes_clipped"] += clipped
        self.repairs["sizes_filled_in"] += not (labels.is_normalized or labels.size_wh)
        return boxes
