"""The interface of an exported ONNX file.

Input `images`: uint8 RGB, (batch, height, width, 3), with sides that are multiples of 32.
Outputs `boxes`: (batch, cells, xyxy) in input pixels; `scores`: (batch, cells, classes).
"""

from typing import Literal

from pydantic import BaseModel

METADATA_KEY = "firemlops"
INPUT_NAME = "images"
OUTPUT_NAMES = ["boxes", "scores"]
SIDE_MULTIPLE = 32


class ModelInfo(BaseModel):
    """Stored as JSON in the file's metadata."""

    format: Literal[1] = 1
    classes: list[str]
    imgsz: int
    nms_iou: float
    thresholds: dict[str, float]
    params: int | None = None
    gflops: float | None = None
