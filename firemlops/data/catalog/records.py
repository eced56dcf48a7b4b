"""The record of an image and its labels, and the JSON Lines files that store records."""

import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from firemlops.core.files import write_atomically
from firemlops.errors import UserError

MANIFEST = "images.jsonl"  # the records of a source
# `pool` is unlabelled. `held` is never used, because its group is also in another split.
Split = Literal["train", "val", "test", "pool", "held"]
LABELLED_SPLITS: tuple[Split, ...] = ("train", "val", "test")
EVALUATION_SPLITS: frozenset[Split] = frozenset({"val", "test"})


class Box(NamedTuple):
    """A labelled object, in pixels of the upright image."""

    label: str
    x1: float
    y1: float
    x2: float
    y2: float

    @classmethod
    def from_normalized(cls, label: str, xyxy: Iterable[float], width: int, height: int) -> Box:
        """Convert `xyxy` from fractions of `width` and `height` to pixels inside the image."""
        x1, y1, x2, y2 = (min(max(value, 0.0), 1.0) for value in xyxy)
        pixels = (x1 * width, y1 * height, x2 * width, y2 * height)
        return cls(label, *(round(value, 2) for value in pixels))

    @property
    def area(self) -> float:
        return (self.x2 - self.x1) * (self.y2 - self.y1)

    @property
    def has_area(self) -> bool:
        return self.x2 > self.x1 and self.y2 > self.y1


def _upgrade_format(version: object) -> int:
    if version not in (2, 3):
        raise ValueError(f"this release of firemlops reads formats 2 and 3, not {version!r}")
    return 3


# Format 2 is format 3 without the fields from `classes` on, which have defaults.
RowFormat = Annotated[Literal[3], BeforeValidator(_upgrade_format)]


class Row(BaseModel):
    """A line of a stored file. Each states its format, so that later releases can migrate it."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Record(Row):
    format: RowFormat = 3
    sha256: str
    path: str  # relative to the workspace, once imported
    name: str  # the path within the original dataset
    width: int
    height: int
    group: str
    split: Split
    boxes: tuple[Box, ...] | None  # () is a confirmed negative; None is unlabelled
    only: tuple[str, ...] | None = None  # the classes that were labelled, if not all
    tag: str | None = None  # the type of hard negative, such as cloud
    camera: str | None = None
    sequence: str | None = None
    time: datetime | None = None
    seconds: float | None = None  # from the start of its video
    brightness: float | None = None  # 0 to 1
    batch: int = 0  # the number of the import that added it
    joins: tuple[str, ...] = ()  # existing groups that it merged into its own
    original_sha256: str | None = None  # of the user's file, if an upright copy is stored
    hard: bool = False  # a review confirmed a model error on it
    classes: tuple[str, ...] | None = None  # the workspace's classes when it was labelled
    metadata: tuple[tuple[str, str], ...] = ()  # a metadata table's other columns, and their values

    @property
    def is_imported(self) -> bool:
        return self.path.startswith("data/sources/")

    @property
    def source(self) -> str:
        return self.path.split("/")[2]  # data/sources/NAME/...

    def get_content_key(self) -> str:
        """Return a key for the original image that does not depend on the decoder's output."""
        # Unless an option replaced it, a video's sequence ends with the hash of its file.
        if self.seconds is not None and re.search(r" [0-9a-f]{8}$", self.sequence or ""):
            return f"{self.sequence}/{self.name}"
        return self.original_sha256 or self.sha256

    def get_labelled_classes(self) -> set[str]:
        """Return `only`, or else `classes`, or else an empty set."""
        return set(self.only or self.classes or ())

    def is_labelled_for(self, classes: Iterable[str]) -> bool:
        """Whether the absence of a box means the absence of an object, for all `classes`."""
        return self.only is None or set(self.only) >= set(classes)

    def is_negative(self, classes: Iterable[str]) -> bool:
        return self.boxes == () and self.is_labelled_for(classes)

    def flag_small_boxes(self, small_area: float) -> list[bool]:
        limit = small_area * self.width * self.height
        return [box.area < limit for box in self.boxes or ()]


def read_rows[RowT: Row](path: Path, row_type: type[RowT]) -> list[RowT]:
    rows = []
    lines = path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
    for number, line in enumerate(lines, start=1):
        try:
            if line.strip():
                rows.append(row_type.model_validate_json(line))
        except ValidationError as error:
            # An unsupported format is the cause of any other error in the row.
            detail = max(error.errors(), key=lambda detail: detail["loc"] == ("format",))
            field = ".".join(map(str, detail["loc"])) or "row"
            message = detail["msg"].removeprefix("Value error, ")
            raise UserError(f"{path}, line {number}: {field}: {message}") from error
    return rows


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    write_atomically(path, "".join(row.model_dump_json() + "\n" for row in rows))
