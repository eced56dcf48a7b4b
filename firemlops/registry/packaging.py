"""An MLflow flavor: the ONNX file, with the code that turns an image into detections."""

import json
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.onnx
import mlflow.pyfunc
import onnx
import onnxruntime
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema, TensorSpec
from mlflow.types.schema import Array, Object, Property

from firemlops.core.files import compute_json_digest, write_atomically

FLAVOR_NAME = "firemlops"
_PACKAGE_ROOT = Path(__file__).parents[1]
# These files import each other by relative imports only, so they run under any package name.
_SOURCE_PATTERNS = ("__init__.py", "errors.py", "core/*.py", "inference/*.py", "registry/pyfunc.py")
_DETECTION_TYPE = Object(
    [Property("label", "string"), Property("score", "double"), Property("xyxy", Array("double"))]
)
_SIGNATURE = ModelSignature(
    inputs=Schema([ColSpec("binary")]),
    outputs=Schema([ColSpec("boolean", "alarm"), ColSpec(Array(_DETECTION_TYPE), "detections")]),
)


def save_model(path: str, mlflow_model: Model, file: Path) -> None:
    """Write the MLflow model of the ONNX `file` to the directory `path`. `Model.log` calls this."""
    onnx_model = onnx.load(file)
    tensors = {"inputs": onnx_model.graph.input, "outputs": onnx_model.graph.output}
    with tempfile.TemporaryDirectory(prefix="firemlops-") as temporary_directory:
        package = _copy_sources(Path(temporary_directory))
        mlflow.onnx.save_model(
            onnx_model,
            path,
            code_paths=[str(package)],
            mlflow_model=mlflow_model,
            signature=_SIGNATURE,
            metadata={"onnx_signature": {key: _build_schema(tensors[key]) for key in tensors}},
            save_as_external_data=False,
            pip_requirements=[
                f"{name}=={version(name)}"
                for name in ("numpy", "opencv-python-headless", "pillow", "pydantic")
            ]
            + [f"onnx=={onnx.__version__}", f"onnxruntime=={onnxruntime.__version__}"],
        )
    pyfunc_flavor = mlflow_model.flavors[mlflow.pyfunc.FLAVOR_NAME]
    pyfunc_flavor["loader_module"] = f"{package.name}.registry.pyfunc"
    mlflow_model.save(Path(path, "MLmodel"))


def _copy_sources(parent: Path) -> Path:
    """Return a package named by its content, which no other release can shadow in `sys.modules`."""
    sources = {
        file.relative_to(_PACKAGE_ROOT).as_posix(): file.read_text("utf-8")
        for pattern in _SOURCE_PATTERNS
        for file in _PACKAGE_ROOT.glob(pattern)
    }
    package = parent / f"firemlops_{compute_json_digest(sources)[:12]}"
    for name, source in sources.items():
        write_atomically(package / name, source)
    return package


def _build_schema(tensors: Any) -> list[dict[str, Any]]:
    specs: list[ColSpec | TensorSpec] = [
        TensorSpec(
            onnx.helper.tensor_dtype_to_np_dtype(tensor.type.tensor_type.elem_type),
            [size.dim_value or -1 for size in tensor.type.tensor_type.shape.dim],
            tensor.name,
        )
        for tensor in tensors
    ]
    return json.loads(Schema(specs).to_json())
