from hashlib import sha256

import numpy as np
import pytest
import torch
from helpers import CHECKOUT, CLASSES, build_untrained_network

from firemlops import Detector
from firemlops.errors import UserError
from firemlops.inference.contract import ModelInfo
from firemlops.models import zoo
from firemlops.models.lineage import Lineage
from firemlops.training.onnx_export import compute_max_difference, convert_to_onnx, serialise_model

# Digests of the keys and shapes in weights files of format 2. A changed digest needs a migration.
STATE_DIGESTS = {
    "spark": "e1125647",
    "ember": "43a28656",
    "rep-smoke": "79b58619",
    "tiny-eca-l3": "16fa8165",
    "tiny-eca-l4": "29b2d65d",
    "v5-cbam": "713f6e62",
    "cam-vgg-ssd": "d4322e13",
    "mobilenetv2-ssd": "18907ad8",
    "yolo26n": "fa2de7b0",
}


@pytest.mark.parametrize(("name", "expected"), STATE_DIGESTS.items())
def test_state_dict_keys_match_saved_weights(name, expected):
    state = build_untrained_network(name).state_dict()
    shapes = [(key, list(values.shape)) for key, values in state.items()]
    assert sha256(str(shapes).encode()).hexdigest()[:8] == expected


def test_saved_weights_keep_the_spec_and_the_lineage(tmp_path):
    network = build_untrained_network("tiny-eca-l3", attention="se")
    network.lineage = Lineage(["a" * 64], "ember", "champion")
    zoo.save_network(network, path := tmp_path / "weights.pt")
    saved = torch.load(path)
    assert list(saved) == ["format", "spec", "state", "lineage"] and saved["format"] == 2
    assert list(saved["spec"]) == ["name", "classes", "imgsz", "options", "layout"]
    assert list(saved["lineage"]) == ["images", "teacher", "parent"]
    loaded = zoo.load_network(path)
    assert (loaded.spec, loaded.lineage) == (network.spec, network.lineage)
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"format": 1, "spec": None}, "its format is 1, not 2"),
        ({"format": 3, "spec": None}, "its format is 3, not 2"),
        ({"format": 2, "spec": None}, "holds no network"),
        ([], "not weights that this release of firemlops can read"),
    ],
)
def test_an_unsupported_weights_file_is_a_user_error(content, message, tmp_path):
    torch.save(content, path := tmp_path / "weights.pt")
    with pytest.raises(UserError, match=rf"weights\.pt: .*{message}"):
        zoo.load_network(path)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("repsmoke", {}, "no model named 'repsmoke'. Use rep-smoke"),
        ("resnet17", {}, "no model named 'resnet17'"),
        ("rep-smoke", {"heads": 4}, "has no option 'heads'. It has: block"),
        ("tiny-eca-l3", {"attention": "ca"}, "attention is 'ca'.*'scse'"),
        ("yolo99n", {}, "no model named 'yolo99n'"),
        ("yolo26", {}, "needs one of its sizes: yolo26n"),
        ("yolo11n-seg", {}, "only box detectors"),
        ("yolov8s-world", {}, "only box detectors"),
        ("yolo26n-p6", {}, "strides up to 32"),
    ],
)
def test_an_invalid_name_or_option_is_a_user_error(name, options, message):
    with pytest.raises(UserError, match=message):
        build_untrained_network(name, **options)


@pytest.mark.slow
def test_the_documented_detector_builds_and_exports(monkeypatch):
    page, namespace = (CHECKOUT / "docs" / "detectors.md").read_text(), {}
    exec(page.split("```python")[1].split("```")[0], namespace)
    monkeypatch.setitem(zoo.DETECTORS, "glow", namespace["Glow"])
    assert zoo.get_design("glow").recipe.imgsz == 416
    network = build_untrained_network("glow", width=8)
    info = ModelInfo(classes=CLASSES, imgsz=64, nms_iou=0.5, thresholds={})
    detector = Detector(serialise_model(convert_to_onnx(network), info))
    batch = np.random.default_rng(0).integers(256, size=(3, 64, 96, 3), dtype=np.uint8)
    assert compute_max_difference(network, detector, [batch]) < 1e-3
