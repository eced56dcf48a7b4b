"""Runs an exported ONNX file, without torch, for evaluation, mining and `detect`."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Literal, get_args

import cv2
import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors  # has no public alias
from pydantic import ValidationError

from ..core.environment import get_usable_core_count
from ..errors import UserError
from .contract import INPUT_NAME, METADATA_KEY, OUTPUT_NAMES, ModelInfo
from .detections import Detections
from .letterbox import Image, LetterboxedImage, letterbox_image
from .openvino_runtime import OpenVinoSession

MAX_DETECTIONS_PER_CLASS = 100  # as in COCO evaluation
MAX_NMS_CELLS = 3000  # NMS is quadratic, and an anchor head has up to 100,000 cells
_MAX_BATCH_SIZE = 16  # limits memory use
_PROVIDERS = ("CUDAExecutionProvider", "CPUExecutionProvider")
Runtime = Literal["onnxruntime", "openvino"]
ModelSource = str | os.PathLike[str] | bytes


class Detector:
    """A stateless fire and smoke detector, from the path or the bytes of a firemlops ONNX file."""

    def __init__(
        self, model: ModelSource, threads: int | None = None, runtime: Runtime = "onnxruntime"
    ) -> None:
        if runtime not in get_args(Runtime):
            raise UserError(f"runtime={runtime!r} is not one of {', '.join(get_args(Runtime))}")
        if not isinstance(model, str | os.PathLike | bytes):
            raise UserError(f"model must be a path or bytes, got {type(model).__name__}")
        self.threads, self.runtime = threads or min(get_usable_core_count(), 8), runtime
        name = "the model" if isinstance(model, bytes) else os.fspath(model)
        try:
            self._model = model if isinstance(model, bytes) else Path(model).read_bytes()
            self._session = self._create_session()
            metadata = self._session.get_modelmeta().custom_metadata_map
            self.info = info = ModelInfo.model_validate_json(metadata.get(METADATA_KEY, ""))
        except OSError as error:
            raise UserError(f"{name}: {error.strerror}") from error
        except (
            runtime_errors.Fail,
            runtime_errors.InvalidArgument,
            runtime_errors.InvalidGraph,
            runtime_errors.InvalidProtobuf,
            ValidationError,
        ) as error:
            raise UserError(f"{name}: not an ONNX file that firemlops exported") from error
        self.classes, self.imgsz, self.thresholds = info.classes, info.imgsz, info.thresholds
        openvino = OpenVinoSession(self._model, self.threads) if runtime == "openvino" else None
        self.provider: str = openvino.name if openvino else self._session.get_providers()[0]
        self._openvino, self._labels = openvino, np.array(info.classes)

    def _create_session(self) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 3
        # Idle threads would otherwise busy-wait, and slow a decoder or a second model.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers = [name for name in _PROVIDERS if name in onnxruntime.get_available_providers()]
        return onnxruntime.InferenceSession(self._model, options, providers=providers)

    @cached_property
    def single_threaded(self) -> Detector:
        """A copy to call from one thread per core, which has the higher throughput on a CPU."""
        is_multithreaded = self.threads > 1 and self.provider != "CUDAExecutionProvider"
        return Detector(self._model, 1, self.runtime) if is_multithreaded else self

    def predict(self, image: Image, conf: float | None = None) -> Detections:
        """Detect boxes in a file or an RGB array. `conf` replaces the model's thresholds."""
        return self.predict_batch([image], conf)[0]

    def predict_batch(self, images: Sequence[Image], conf: float | None = None) -> list[Detections]:
        """Return what `predict` does for each image. Only equal shapes are batched together."""
        detections: dict[int, Detections] = {}
        for chunk in batched(enumerate(images), _MAX_BATCH_SIZE, strict=False):
            inputs_by_shape: dict[tuple[int, ...], dict[int, LetterboxedImage]] = defaultdict(dict)
            for index, image in chunk:
                image = letterbox_image(image, self.imgsz)
                inputs_by_shape[image.pixels.shape][index] = image
            for inputs in inputs_by_shape.values():
                outputs = self.run_network(np.stack([image.pixels for image in inputs.values()]))
                for (index, image), boxes, scores in zip(inputs.items(), *outputs, strict=True):
                    detections[index] = self._decode_outputs(image, boxes, scores, conf)
        return [detections[index] for index in range(len(images))]

    def run_network(self, batch: np.ndarray) -> list[np.ndarray]:
        """Return the raw outputs for a batch of letterboxed images."""
        if self._openvino:
            return self._openvino.run_network(batch)
        return self._session.run(OUTPUT_NAMES, {INPUT_NAME: batch})

    def _decode_outputs(
        self, image: LetterboxedImage, boxes: np.ndarray, scores: np.ndarray, conf: float | None
    ) -> Detections:
        cells, class_ids = self._apply_nms(boxes, scores, conf)
        xyxy, box_scores = image.to_source_xyxy(boxes[cells]), scores[cells, class_ids]
        order = np.argsort(-box_scores, kind="stable")
        has_area = (xyxy[:, 2:] > xyxy[:, :2]).all(1)
        labels = self._labels[class_ids]
        detections = Detections(xyxy, box_scores.astype(float), labels, image.source_wh)
        return detections[order[has_area[order]]]

    def _apply_nms(
        self, boxes: np.ndarray, scores: np.ndarray, conf: float | None
    ) -> tuple[list[int], list[int]]:
        """Return the cells, and their classes, that pass the threshold and per-class NMS."""
        cells: list[int] = []
        class_ids: list[int] = []
        for class_id, label in enumerate(self.classes):
            threshold = np.float64(self.thresholds[label] if conf is None else conf)
            candidates = np.flatnonzero(scores[:, class_id] >= threshold)
            xywh, cell_scores = boxes[candidates], scores[candidates, class_id]
            xywh[:, 2:] -= xywh[:, :2]
            indices = cv2.dnn.NMSBoxes(xywh, cell_scores, 0, self.info.nms_iou, top_k=MAX_NMS_CELLS)  # type: ignore[arg-type]
            cells += candidates[list(indices[:MAX_DETECTIONS_PER_CLASS])].tolist()
            class_ids += [class_id] * (len(cells) - len(class_ids))
        return cells, class_ids
