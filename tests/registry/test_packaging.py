"""A registered version, used through MLflow alone."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from io import BytesIO
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import cv2
import pytest
import toy
from helpers import CHECKOUT, SCRIPTS, build_bare_environment
from mlflow.models import Model
from servers import find_free_port, run_server

from firemlops import Detector
from firemlops.core.files import compute_file_sha256
from firemlops.core.yaml_files import read_yaml
from firemlops.registry import packaging
from firemlops.registry.store import open_registry
from firemlops.workspace import Workspace

pytestmark = pytest.mark.slow
CHAMPION_URI = "models:/fire-detector@champion"
FIRST_RELEASE_COMMIT = "a9851f8"
FIRE = {"label": "fire", "score": 1.0, "xyxy": [16, 48, 32, 64]}


def encode_image(kind, level, suffix):
    rgb, _ = toy.draw_toy_image(kind, level, column=1)
    return cv2.imencode(suffix, rgb[..., ::-1])[1].tobytes()


def run_python(program, cwd, **variables):
    """Return the standard output of `program`, which imports from `cwd` first."""
    environment = build_bare_environment(DO_NOT_TRACK="1", **variables)
    return subprocess.check_output(
        [sys.executable], input=program, env=environment, cwd=cwd, text=True
    )


def test_the_onnx_file_is_self_contained_and_matches_its_signature(registry, tmp_path):
    (stored_file,) = (registry.workspace.state / "mlflow").rglob("model.onnx")
    copied_file = tmp_path / "empty" / "model.onnx"
    copied_file.parent.mkdir()
    shutil.copy(stored_file, copied_file)
    assert compute_file_sha256(copied_file) == registry.get_champion().onnx_sha256
    assert Detector(copied_file).predict(toy.draw_toy_image("fire", column=1)[0]).to_list() == [
        FIRE
    ]

    tensors = Model.load(str(stored_file.parent)).metadata["onnx_signature"]
    shapes = {t["name"]: t["tensor-spec"]["shape"] for t in tensors["inputs"] + tensors["outputs"]}
    assert shapes == {"images": [-1, -1, -1, 3], "boxes": [-1, -1, 4], "scores": [-1, -1, 2]}
    # The model must not install a package of that name from an index.
    assert "firemlops" not in (stored_file.parent / "requirements.txt").read_text()


def test_pyfunc_takes_images_without_firemlops_and_after_a_move(registry, tmp_path):
    moved = Workspace(registry.workspace.root.rename(tmp_path / "moved"))
    with open_registry(moved) as reopened:
        tracking_uri = reopened.uri
    images = [encode_image("fire", 1, ".png"), encode_image("lamp", 0.6, ".bmp")]
    program = f"""
import json, sys, mlflow
for name in ("firemlops", "torch", "av", "httpx", "psutil", "ruamel", "shapely"):
    sys.modules[name] = None  # not among the model's requirements
model, images = mlflow.pyfunc.load_model({CHAMPION_URI!r}), {images}
print(json.dumps([model.predict(images[0]), model.predict(images)]))
"""
    output = run_python(program, tmp_path, MLFLOW_TRACKING_URI=tracking_uri)
    fire, clear = {"alarm": True, "detections": [FIRE]}, {"alarm": False, "detections": []}
    assert json.loads(output) == [[fire], [fire, clear]]


def test_the_sources_are_shipped_unchanged(registry):
    (package,) = (registry.workspace.state / "mlflow").rglob("code/firemlops_*")
    files = [file.relative_to(package) for file in package.rglob("*.py")]
    assert {"core/images.py", "inference/detector.py"} < set(map(str, files))
    for file in files:
        assert (package / file).read_bytes() == (CHECKOUT / "firemlops" / file).read_bytes()
        assert not re.search(r"^\s*(from|import) firemlops", (package / file).read_text(), re.M)


def test_each_version_runs_its_own_code_beside_other_releases(registry, tmp_path, monkeypatch):
    """Each release reports another label. One of them is imported before any model loads."""
    for label in ("imported", "other"):
        package = tmp_path / label / "firemlops"
        shutil.copytree(CHECKOUT / "firemlops", package, ignore=shutil.ignore_patterns("*.pyc"))
        file = package / "inference" / "detections.py"
        file.write_text(file.read_text().replace("str(label)", repr(label)))
    (onnx_file,) = (registry.workspace.state / "mlflow").rglob("model.onnx")
    monkeypatch.setattr(packaging, "_PACKAGE_ROOT", tmp_path / "other" / "firemlops")
    packaging.save_model(other_uri := str(tmp_path / "other-version"), Model(), onnx_file)
    (image_file := tmp_path / "fire.png").write_bytes(content := encode_image("fire", 1, ".png"))
    program = f"""
import json, mlflow
from firemlops import Detector
models = [mlflow.pyfunc.load_model(uri) for uri in {[str(onnx_file.parent), other_uri]}]
boxes = [model.predict({content})[0]["detections"] for model in models]
boxes.append(Detector({str(onnx_file)!r}).predict({str(image_file)!r}).to_list())
print(json.dumps(boxes))
"""
    output = run_python(program, tmp_path / "imported")
    labels = ("fire", "other", "imported")
    assert json.loads(output) == [[FIRE | {"label": label}] for label in labels]


def test_a_version_from_the_first_release_loads_beside_a_current_one(registry, tmp_path):
    command = ["git", "-C", CHECKOUT, "archive", FIRST_RELEASE_COMMIT, "firemlops"]
    if (process := subprocess.run(command, capture_output=True)).returncode:
        pytest.skip(f"this checkout lacks commit {FIRST_RELEASE_COMMIT}")
    with tarfile.open(fileobj=BytesIO(process.stdout)) as archive:
        archive.extractall(tmp_path / "old")
    (onnx_file,) = (registry.workspace.state / "mlflow").rglob("model.onnx")
    old_uri = str(tmp_path / "old-version")
    program = f"""
import json, pathlib, sys, mlflow
from firemlops.registry import packaging
packaging.save_model({old_uri!r}, mlflow.models.Model(), pathlib.Path({str(onnx_file)!r}))
models = [mlflow.pyfunc.load_model({str(onnx_file.parent)!r})]  # with the old release imported
for name in [name for name in sys.modules if name.partition(".")[0] == "firemlops"]:
    del sys.modules[name]
sys.path.insert(0, {str(CHECKOUT)!r})
from firemlops import CameraPipeline
models.append(mlflow.pyfunc.load_model({old_uri!r}))  # with the current release imported
print(json.dumps([model.predict({encode_image("fire", 1, ".png")}) for model in models]))
"""
    output = run_python(program, tmp_path / "old")
    assert json.loads(output) == [[{"alarm": True, "detections": [FIRE]}]] * 2


@pytest.mark.server
def test_mlflow_serves_the_champion(registry, tmp_path):
    port = find_free_port()

    def post_images(*contents, form="inputs"):
        texts = [base64.b64encode(content).decode() for content in contents]
        body = json.dumps({form: texts if form == "inputs" else [{"image": t} for t in texts]})
        headers = {"Content-Type": "application/json"}
        with urlopen(Request(f"http://127.0.0.1:{port}/invocations", body.encode(), headers)) as r:
            return json.load(r)["predictions"]

    with run_server(
        ["mlflow", "models", "serve", "-m", CHAMPION_URI, "--env-manager=local", f"--port={port}"],
        port,
        timeout_seconds=120,
        cwd=tmp_path,
        env=build_bare_environment(
            MLFLOW_TRACKING_URI=registry.uri, DO_NOT_TRACK="1", PATH=f"{SCRIPTS}:{os.defpath}"
        ),
    ):
        for form in ("inputs", "dataframe_records"):
            predictions = post_images(
                encode_image("fire", 1, ".png"), encode_image("fire", 1, ".tiff"), form=form
            )
            assert predictions == [{"alarm": True, "detections": [FIRE]}] * 2
        with pytest.raises(HTTPError) as error:
            post_images(
                bytes(next(registry.workspace.sources.rglob("*.png")))
            )  # a path is not opened
        assert "image 1: not a complete JPEG" in error.value.read().decode()


def test_the_environment_of_a_version_names_the_python_of_the_project(registry):
    (directory,) = (file.parent for file in registry.workspace.state.rglob("python_env.yaml"))
    expected = (CHECKOUT / ".python-version").read_text().strip()
    assert read_yaml(directory / "python_env.yaml")["python"].startswith(f"{expected}.")
    assert read_yaml(directory / "conda.yaml")["dependencies"][0].startswith(f"python={expected}.")
