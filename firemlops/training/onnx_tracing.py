"""The only caller of torch's deprecated TorchScript-based ONNX exporter.

The `torch.export`-based exporter takes 15 to 30 times the CPU time for a file that runs no faster.
See "ONNX export" in docs/detectors.md.
"""

import warnings
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import torch

from firemlops.inference.contract import INPUT_NAME


def trace_to_onnx(
    module: torch.nn.Module,
    example: torch.Tensor,
    dynamic_axes: Sequence[str],
    output_names: Sequence[str] | None = None,
) -> bytes:
    """`dynamic_axes` names the leading axes of the input, whose sizes may vary."""
    file: Any = BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (example,),
            file,
            input_names=[INPUT_NAME],
            output_names=output_names,
            dynamic_axes={INPUT_NAME: dict(enumerate(dynamic_axes))},
            opset_version=18,
            dynamo=False,
        )
    return file.getvalue()
