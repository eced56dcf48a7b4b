"""Library settings for firemlops' own processes. A program that imports firemlops keeps its own."""

import os

from platformdirs import user_cache_path


def apply_command_defaults() -> None:
    for name, value in {
        "YOLO_CONFIG_DIR": str(user_cache_path("firemlops")),
        "YOLO_VERBOSE": "false",
        "MLFLOW_LOGGING_LEVEL": "ERROR",
        "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        "OPENCV_LOG_LEVEL": "SILENT",
        "OPENCV_FFMPEG_LOGLEVEL": "-8",
    }.items():
        os.environ.setdefault(name, value)
