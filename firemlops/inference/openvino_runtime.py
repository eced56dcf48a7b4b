"""Runs an exported ONNX file through OpenVINO, in bfloat16 on a CPU that supports it."""

import threading
from typing import Any

import numpy as np

from ..core.environment import get_usable_core_count
from ..errors import UserError


class OpenVinoSession:
    def __init__(self, model: bytes, threads: int) -> None:
        try:
            import openvino
        except ImportError:
            raise UserError("OpenVINO is not installed. Run `pip install openvino`") from None
        self._core = openvino.Core()
        self._model = self._core.read_model(model)
        streams = max(get_usable_core_count() // threads, 1)  # lets concurrent calls overlap
        self._settings = {
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": streams * threads,
            "ENABLE_CPU_PINNING": False,
        }
        self._compiled_models: dict[tuple[int, ...], Any] = {}
        self._compile_lock, self._requests = threading.Lock(), threading.local()
        precision = self._core.get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
        self.name = f"OpenVINO {precision}"

    def run_network(self, batch: np.ndarray) -> list[np.ndarray]:
        request = self._get_request(batch.shape[1:])
        results = [request.infer(pixels[None], share_inputs=True).to_tuple() for pixels in batch]
        return [np.concatenate(output) for output in zip(*results, strict=True)]

    def _get_request(self, shape: tuple[int, ...]) -> Any:
        """Return this thread's request. A static shape runs 20% faster than a dynamic one."""
        if not (request := getattr(self._requests, str(shape), None)):
            with self._compile_lock:
                if shape not in self._compiled_models:
                    (model := self._model.clone()).reshape([1, *shape])
                    compiled_model = self._core.compile_model(model, "CPU", self._settings)
                    self._compiled_models[shape] = compiled_model
            request = self._compiled_models[shape].create_infer_request()
            setattr(self._requests, str(shape), request)
        return request
