"""The pipeline that keeps a fire and smoke detector improving."""

# Relative imports, as in core and inference: a registered version holds a renamed copy.
# ruff: noqa: TID252
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core.environment import apply_library_defaults

if TYPE_CHECKING:
    from .inference.alarm import Alarm
    from .inference.camera_pipeline import CameraPipeline, FrameResult
    from .inference.detector import Detector
    from .inference.zones import SafeZones

__all__ = ["Alarm", "CameraPipeline", "Detector", "FrameResult", "SafeZones"]
__version__ = "0.2.0"
_MODULE_BY_EXPORT = {
    "Alarm": "alarm",
    "CameraPipeline": "camera_pipeline",
    "Detector": "detector",
    "FrameResult": "camera_pipeline",
    "SafeZones": "zones",
}

apply_library_defaults()


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `firemlops --help` does not load ONNX Runtime.
    if name in _MODULE_BY_EXPORT:
        return getattr(import_module(f".inference.{_MODULE_BY_EXPORT[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
