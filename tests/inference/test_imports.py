"""`inference` and `core` need no training, tracking or review library."""

import json
import subprocess
import sys

import cv2
import pytest
import toy
from helpers import build_bare_environment

FORBIDDEN_LIBRARIES = {"dvc", "fiftyone", "mlflow", "pandas", "prefect", "torch", "ultralytics"}
PROGRAM = """
import importlib, json, pkgutil, sys
from firemlops import CameraPipeline, core, inference
for package in (core, inference):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
pipeline = CameraPipeline(sys.argv[1], zones=[[0.9, 0, 1, 1]])
alarms = [pipeline.process_frame(sys.argv[2], seconds).alarm for seconds in range(3)]
print(json.dumps([alarms, list(sys.modules)]))
"""


@pytest.mark.slow
def test_a_camera_imports_no_heavy_library_and_no_higher_package(model, tmp_path):
    cv2.imwrite(image := tmp_path / "fire.png", toy.draw_toy_image("fire")[0][..., ::-1])
    command = [sys.executable, "-P", "-c", PROGRAM, model, image]
    alarms, modules = json.loads(subprocess.check_output(command, env=build_bare_environment()))
    assert alarms == [False, False, True] and "firemlops.inference.video_decoder" in modules
    assert FORBIDDEN_LIBRARIES.isdisjoint(modules)
    packages = {name.split(".")[1] for name in modules if name.startswith("firemlops.")}
    assert packages == {"core", "errors", "inference"}
