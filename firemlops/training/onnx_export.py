"""Converts a network to one self-contained ONNX file, verified against torch, with thresholds."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
from torch import Tensor, nn

from firemlops.core.images import read_rgb
from firemlops.data.catalog.records import Record
from firemlops.errors import UserError
from firemlops.evaluation.matching import detect_and_match
from firemlops.evaluation.thresholds import choose_thresholds
from firemlops.inference.contract import METADATA_KEY, OUTPUT_NAMES, SIDE_MULTIPLE, ModelInfo
from firemlops.inference.detector import Detector
from firemlops.inference.letterbox import letterbox_image
from firemlops.models.backbone import convert_pixels_to_floats
from firemlops.models.network import Network
from firemlops.models.size import measure_size
from firemlops.training.onnx_tracing import trace_to_onnx
from firemlops.training.settings import ExportSettings


def export_network(
    network: Network,
    val: Sequence[Record],
    root: Path,
    settings: ExportSettings,
    log_message: Callable[[str], None] = print,
) -> bytes:
    """Return the ONNX file's bytes, with thresholds chosen on `val`."""
    classes, model = network.spec.classes, convert_to_onnx(network)
    size = measure_size(network)
    info = ModelInfo(classes=classes, nms_iou=settings.nms_iou, thresholds={}, **size)
    detector = Detector(serialise_model(model, info))
    difference = compute_max_difference(network, detector, _build_batches(val, root, info.imgsz))
    if not difference <= settings.tolerance:
        raise UserError(
            f"the ONNX file differs from torch by {difference:.2g}, "
            f"more than export.tolerance ({settings.tolerance}) in params.yaml"
        )
    results = list(detect_and_match(detector, val, root))
    info.thresholds = choose_thresholds(results, classes, settings.false_alarm_budget)
    thresholds = ", ".join(f"{label} {value:.2f}" for label, value in info.thresholds.items())
    log_message(f"ONNX is within {difference:.1g} of torch. Thresholds: {thresholds}")
    return serialise_model(model, info)


class DeployedNetwork(nn.Module):
    """Wraps a network in the ONNX contract, whose input is uint8 (batch, height, width, 3)."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.network.detect_pixels(images)


def convert_to_onnx(network: Network) -> onnx.ModelProto:
    module, axes = DeployedNetwork(network.create_fused_copy()), ("batch", "height", "width")
    example = torch.zeros(2, 5 * SIDE_MULTIPLE, 7 * SIDE_MULTIPLE, 3, dtype=torch.uint8)
    model = onnx.load_from_string(trace_to_onnx(module, example, axes, OUTPUT_NAMES))
    # The tracer declares the outputs with the example's batch size, so declare them again.
    for output, size in zip(model.graph.output, (4, len(network.spec.classes)), strict=True):
        shape: list[str | int] = ["batch", "cells", size]
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape))
    return model


def serialise_model(model: onnx.ModelProto, info: ModelInfo) -> bytes:
    onnx.helper.set_model_props(model, {METADATA_KEY: info.model_dump_json()})
    return model.SerializeToString()


def compute_max_difference(
    network: Network, detector: Detector, batches: Iterable[np.ndarray]
) -> float:
    """Compare ONNX with torch, in scores and in boxes as fractions of `imgsz`. NaN propagates."""
    differences = []
    network.eval()
    for batch in batches:
        with torch.inference_mode():
            expected = network.detect(convert_pixels_to_floats(torch.from_numpy(batch)))
        boxes, scores = detector.run_network(batch)
        differences.append(np.abs(boxes - expected[0].numpy()).max() / detector.imgsz)
        differences.append(np.abs(scores - expected[1].numpy()).max())
    return float(np.max(differences))


def _build_batches(val: Sequence[Record], root: Path, imgsz: int) -> list[np.ndarray]:
    """Return one val image at its own aspect ratio, a batch of wide ones and one of tall ones."""
    images = [read_rgb(root / record.path) for record in val[:3]]
    wide, tall = ([cv2.resize(rgb, wh) for rgb in images] for wh in ((640, 360), (360, 640)))
    batches = (images[:1], wide, tall)
    return [np.stack([letterbox_image(rgb, imgsz).pixels for rgb in batch]) for batch in batches]
