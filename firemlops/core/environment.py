"""Process-wide settings, including the variables that libraries read on import."""

import gc
import os

MAX_IMAGE_PIXELS = 100_000_000
_MAX_TIMEOUT_SECONDS = 2_000_000
# For the pages of FiftyOne, Prefect and MLflow: the browser contacts only the page's own server.
CONTENT_SECURITY_POLICY = (
    "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'self'"
)

_LIBRARY_DEFAULTS = {
    # No telemetry.
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "FIFTYONE_DO_NOT_TRACK": "true",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "YOLO_OFFLINE": "true",
    # No package installation at run time.
    "YOLO_AUTOINSTALL": "false",
    # A model's file may hold only layers and weights, never executable code.
    "ULTRALYTICS_SAFE_LOAD": "1",
    # OpenCV then rejects an oversized image from its header, before decoding it.
    "OPENCV_IO_MAX_IMAGE_PIXELS": str(MAX_IMAGE_PIXELS),
}


def apply_library_defaults() -> None:
    for name, value in _LIBRARY_DEFAULTS.items():
        os.environ.setdefault(name, value)
    # httpcore2 2.19 passes this timeout to epoll, which overflows above 2**31 milliseconds.
    if int(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 0) > _MAX_TIMEOUT_SECONDS:
        os.environ["HF_HUB_ETAG_TIMEOUT"] = str(_MAX_TIMEOUT_SECONDS)


def raise_gc_threshold() -> None:
    """For a process with many long-lived objects, such as records, and with no tensors."""
    gc.set_threshold(100_000)


def get_usable_core_count() -> int:
    """Count the cores in this process's CPU affinity, which may be fewer than the host's."""
    return os.process_cpu_count() or 1
