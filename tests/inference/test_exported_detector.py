"""`Detector` on a real exported network."""

import numpy as np
import pytest
import torch
from helpers import CLASSES, build_record, draw_test_image
from PIL import Image

from firemlops import Detector
from firemlops.core.images import read_rgb
from firemlops.core.parallel import map_with_prefetch
from firemlops.errors import UserError
from firemlops.evaluation.matching import detect_and_match
from firemlops.inference.contract import ModelInfo
from firemlops.inference.frame_processor import FrameProcessor
from firemlops.inference.input_sources import Frame, Playback, find_input_sources
from firemlops.inference.letterbox import letterbox_image
from firemlops.models import zoo
from firemlops.models.design import ModelSpec
from firemlops.training.onnx_export import convert_to_onnx, export_network, serialise_model
from firemlops.training.settings import ExportSettings

pytestmark = pytest.mark.slow
INFO = ModelInfo(classes=CLASSES, imgsz=96, nms_iou=0.5, thresholds=dict.fromkeys(CLASSES, 0.5))


def build_pretrained_network(name):
    torch.manual_seed(0)
    return zoo.build_network(ModelSpec(name, CLASSES, INFO.imgsz), pretrained=True).eval()


@pytest.fixture(scope="module")
def detector():
    return Detector(serialise_model(convert_to_onnx(build_pretrained_network("spark")), INFO))


@pytest.mark.parametrize("image_count", [1, 3, 6, 20])
def test_batched_detections_equal_single_image_detections(image_count, detector):
    images = [draw_test_image(seed, (320, 100, 700)[seed % 3]) for seed in range(image_count)]
    for image, actual in zip(images, detector.predict_batch(images, conf=0.001), strict=True):
        expected = detector.predict(image, conf=0.001)
        assert len(expected) and actual.scores == pytest.approx(expected.scores, abs=1e-5)
        assert actual.xyxy == pytest.approx(expected.xyxy, abs=0.01)


def test_openvino_outputs_match_onnxruntime_from_any_thread():
    """It uses ember, whose bfloat16 error is half of spark's."""
    model = serialise_model(convert_to_onnx(build_pretrained_network("ember")), INFO)
    reference, openvino = (Detector(model, 1, runtime) for runtime in ("onnxruntime", "openvino"))
    images = [draw_test_image(seed, 100 + 200 * (seed % 2)) for seed in range(8)]
    batches = [np.stack([letterbox_image(image, 96).pixels] * 2) for image in images]
    outputs = map_with_prefetch(openvino.run_network, batches, 2)
    for batch, (boxes, scores) in zip(batches, outputs, strict=True):
        expected_boxes, expected_scores = reference.run_network(batch)
        assert boxes == pytest.approx(expected_boxes, abs=2)
        assert scores == pytest.approx(expected_scores, rel=0.1)
    assert openvino.provider.startswith("OpenVINO")


def test_export_evaluation_and_detection_build_the_same_rgb_input(tmp_path, monkeypatch):
    red = np.full((360, 640, 3), (255, 0, 0), np.uint8)
    Image.fromarray(red).save(file := tmp_path / "red.png")
    records = [build_record().model_copy(update={"path": file.name})]
    inputs, run_network = [], Detector.run_network
    monkeypatch.setattr(
        Detector,
        "run_network",
        lambda self, batch: inputs.append(batch) or run_network(self, batch),
    )

    network = build_pretrained_network("spark")
    detector = Detector(export_network(network, records, tmp_path, ExportSettings()))
    del inputs[1:3]  # the export's wide and tall verification batches
    next(detect_and_match(detector, records, tmp_path))
    detector.predict(file)
    detector.predict(np.asarray(Image.open(file)))
    next(FrameProcessor(detector).process_images(sources := find_input_sources(str(file))))
    video = Playback(iter([Frame(red[..., ::-1].copy(), 0, 0)]))
    next(FrameProcessor(detector).process_video(sources[0], video))
    assert len(inputs) == 7 and all(np.array_equal(batch, inputs[0]) for batch in inputs)
    assert inputs[0][0, 32, 48].tolist() == [255, 0, 0]


def test_a_path_and_its_rgb_array_give_the_same_detections(detector, tmp_path):
    path = tmp_path / "a.jpg"
    Image.fromarray(draw_test_image(0)).resize((2 * detector.imgsz - 1, 100)).save(path)
    from_path = detector.predict(path, conf=0.001).to_list()
    assert from_path and from_path == detector.predict(read_rgb(path), conf=0.001).to_list()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("size", [(3840, 2160), (1999, 1001), (777, 31)])
def test_reduced_jpeg_decoding_keeps_the_letterbox_geometry(size, orientation, tmp_path):
    (exif := Image.Exif())[0x0112] = orientation
    image = Image.fromarray(draw_test_image(0)).resize(size, Image.Resampling.BICUBIC)
    image.save(file := tmp_path / "a.jpg", exif=exif)
    reduced, full = letterbox_image(file, 96), letterbox_image(read_rgb(file), 96)
    assert reduced[1:] == full[1:]
    assert 0 < np.abs(reduced.pixels.astype(int) - full.pixels).mean() < 4
    file.write_bytes(file.read_bytes()[:-400])
    with pytest.raises(UserError, match="not a complete"):
        letterbox_image(file, 96)


@pytest.mark.parametrize("shape", [(1, 1), (2, 3000), (2160, 3840), (500, 41)])
def test_boxes_stay_inside_an_image_of_any_shape(shape, detector):
    xyxy = detector.predict(np.zeros((*shape, 3), np.uint8), conf=0).xyxy
    assert len(xyxy) and (xyxy >= 0).all() and (xyxy <= shape[::-1] * 2).all()


@pytest.mark.parametrize("content", [b"", b"not a model"])
def test_an_invalid_model_file_is_a_user_error(content, tmp_path):
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(UserError, match=r"bad\.onnx: not an ONNX file"):
        Detector(tmp_path / "bad.onnx")
