"""The loader module of `mlflow.pyfunc.load_model`. Each registered version holds a copy."""

import binascii
from contextlib import suppress
from typing import Any

from mlflow.exceptions import MlflowException

from ..errors import UserError
from ..inference.detector import Detector
from ..inference.letterbox import letterbox_encoded


class _PyfuncModel:
    def __init__(self, path: str) -> None:
        self._detector = Detector(path)

    def predict(self, table: Any) -> list[dict[str, Any]]:
        """`table` has one column of encoded images. A server must not open a client's paths."""
        predictions = []
        for number, content in enumerate(table.iloc[:, 0], start=1):
            # MLflow's server decodes base64 in `dataframe_records`, but not in `inputs`.
            with suppress(binascii.Error):
                content = binascii.a2b_base64(content, strict_mode=True)
            try:
                image = letterbox_encoded(bytes(content), f"image {number}", self._detector.imgsz)
            except UserError as error:  # the server hides the message of any other exception type
                raise MlflowException.invalid_parameter_value(str(error)) from error
            detections = self._detector.predict(image)
            predictions.append({"alarm": detections.alarm, "detections": detections.to_list()})
        return predictions


def _load_pyfunc(path: str) -> _PyfuncModel:
    return _PyfuncModel(path)
