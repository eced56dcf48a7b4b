"""What holds for every detector, and each one's published size."""

from functools import cache

import numpy as np
import pytest
import torch
from helpers import CLASSES, build_untrained_network, run_firemlops_json
from torchvision.ops import box_iou
from ultralytics.nn.modules import RepConv
from ultralytics.utils.ops import xywh2xyxy

from firemlops import Detector
from firemlops.inference.contract import ModelInfo
from firemlops.models import zoo
from firemlops.models.attention import ATTENTION
from firemlops.models.backbone import create_timm_body
from firemlops.models.blocks import build_rep_conv
from firemlops.training.loss import Criterion
from firemlops.training.onnx_export import compute_max_difference, convert_to_onnx, serialise_model
from firemlops.training.teachers import predict_soft_boxes

pytestmark = pytest.mark.slow

NAMES = [*zoo.DETECTORS, "yolo26n"]
HEAD_KINDS = ["ember", "rep-smoke", "mobilenetv2-ssd", "yolo26n"]
ABLATIONS = [
    *(("rep-smoke", {"block": block}) for block in ("conv", "repconv", "csp-repconv")),
    *(("tiny-eca-l4", {"attention": name}) for name in ATTENTION if name != "eca"),
    ("tiny-eca-l3", {"heads": 4}),
    ("v5-cbam", {"size": "n"}),
    ("v5-cbam", {"cbam": False}),
    ("v5-cbam", {"encoder": False}),
    ("cam-vgg-ssd", {"colour_attention": False}),
]
SIDE = 64
BOX_KEYS = ("batch_idx", "cls", "bboxes", "confidence")
BOXES = torch.tensor([[20, 24, 24, 32], [40, 36, 32, 20], [36, 28, 16, 16]]) / SIDE


def build_batch():
    """Two fires, a plume and a negative."""
    images = 0.3 * torch.rand(4, 3, SIDE, SIDE, generator=torch.Generator().manual_seed(0))
    labels = torch.tensor([[0.0], [1.0], [0.0]])
    for image, box, label in zip(images, xywh2xyxy(BOXES * SIDE).int(), labels, strict=False):
        colour = [0.7, 0.7, 0.7] if label else [1.0, 0.5, 0.1]
        image[:, box[1] : box[3], box[0] : box[2]] = torch.tensor(colour).view(3, 1, 1)
    return {
        "img": images,
        "batch_idx": torch.arange(3.0),
        "cls": labels,
        "bboxes": BOXES,
        "labelled": torch.ones(4, 2, dtype=torch.bool),
        "confidence": torch.ones(3),
    }


def list_wrong_images(network, min_iou=0.6):
    """Images whose best box is not their label, or which are negative and outscore the others."""
    batch = build_batch()
    detections = predict_soft_boxes(network.eval(), batch["img"], CLASSES)
    wrong_images, scores = [], []
    for image, truth in enumerate(xywh2xyxy(BOXES)):
        best = torch.where(detections["batch_idx"] == image)[0][:1]
        iou = box_iou(xywh2xyxy(detections["bboxes"][best]), truth[None])
        scores += detections["confidence"][best].tolist()
        if not (len(best) and iou > min_iou and detections["cls"][best] == batch["cls"][image]):
            wrong_images.append(image)
    alarms = detections["confidence"][detections["batch_idx"] == 3]
    return wrong_images + [3] * bool((alarms >= min(scores, default=0)).any())


def fit_network(name, batch, teacher=None):
    torch.manual_seed(0)
    network = zoo.build_network(zoo.create_spec(name, CLASSES, SIDE), pretrained=True)
    network.head.fit_priors(BOXES[:, 2:])
    criterion = Criterion(network, teacher)
    is_vgg = name == "cam-vgg-ssd"
    for layer in network.backbone.get_stem_layers() if is_vgg else ():
        layer.requires_grad_(False)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 0.5
    optimizer = torch.optim.Adam(network.parameters(), 1e-4 if is_vgg else 3e-3, fused=True)
    for _ in range(30):
        for _ in range(10):
            optimizer.zero_grad()
            loss = criterion(network.train().model(batch["img"]), batch, gamma=1.0)
            (loss * len(batch["img"])).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 10)
            optimizer.step()
        # A teacher that only just passes leaves its student no margin.
        if not list_wrong_images(network, 0.6 if teacher else 0.75):
            break
    return network.eval()


@cache
def get_overfitted_network(name):
    return fit_network(name, build_batch())


def compute_onnx_difference(network, shapes):
    info = ModelInfo(classes=CLASSES, imgsz=SIDE, nms_iou=0.5, thresholds={})
    random = np.random.default_rng(0)
    batches = [random.integers(256, size=(*shape, 3), dtype=np.uint8) for shape in shapes]
    return compute_max_difference(
        network, Detector(serialise_model(convert_to_onnx(network), info)), batches
    )


def test_models_measures_the_published_sizes():
    sizes = {row["name"]: row for row in run_firemlops_json("models", "--num-classes", 1)}
    assert list(sizes) == NAMES
    millions = {name: row["params"] / 1e6 for name, row in sizes.items()}
    assert round(millions["rep-smoke"], 2) == 1.17
    assert (round(sizes["rep-smoke"]["gflops"], 1), sizes["rep-smoke"]["imgsz"]) == (2.7, 640)
    assert [millions["tiny-eca-l3"], millions["tiny-eca-l4"]] == pytest.approx([1.1] * 2, rel=0.05)
    assert millions["cam-vgg-ssd"] == pytest.approx(24.28, rel=0.03)
    assert millions["mobilenetv2-ssd"] == pytest.approx(3.17, rel=0.1)


@pytest.mark.parametrize("name", NAMES)
def test_it_can_overfit_a_few_images(name):
    assert list_wrong_images(build_untrained_network(name)) != []
    assert list_wrong_images(get_overfitted_network(name)) == []


@pytest.mark.parametrize("name", NAMES)
def test_fusing_and_saving_change_no_output(name, tmp_path):
    network, images = get_overfitted_network(name), build_batch()["img"]
    zoo.save_network(network, tmp_path / "weights.pt")
    fused = zoo.load_network(tmp_path / "weights.pt").create_fused_copy()
    torch.testing.assert_close(fused.detect(images), network.detect(images), atol=1e-3, rtol=1e-4)
    assert not any(hasattr(m, "conv1") for m in fused.modules() if isinstance(m, RepConv))


@pytest.mark.parametrize("name", NAMES)
def test_onnx_matches_torch_on_wide_and_tall_images_at_batch_1_3_and_6(name):
    shapes = [(batch, *size) for batch in (1, 3, 6) for size in ((32, 96), (96, 64))]
    assert compute_onnx_difference(get_overfitted_network(name), shapes) < 1e-3


@pytest.mark.parametrize(("name", "options"), ABLATIONS, ids=str)
def test_an_ablation_changes_the_network_and_still_exports(name, options):
    network = build_untrained_network(name, **options)
    assert str(network) != str(build_untrained_network(name))
    assert compute_onnx_difference(network, [(3, 64, 96)]) < 1e-3


@pytest.mark.parametrize("name", HEAD_KINDS)
def test_an_unlabelled_class_is_not_trained_as_absent(name):
    network, batch = get_overfitted_network(name), build_batch()
    raw = network.model(batch["img"])
    rows = slice(1, 2)
    raw = raw | {key: raw[key][rows].detach() for key in ("boxes", "scores")}
    plume = {key: batch[key][:0] for key in BOX_KEYS}
    as_absent, as_unknown, nothing_labelled = (
        network.head.compute_loss(
            raw, plume | {"img": batch["img"][rows], "labelled": torch.tensor([mask])}
        )
        for mask in ([True, True], [True, False], [False, False])
    )
    assert nothing_labelled == pytest.approx(0, abs=1e-5)
    assert 0 < as_unknown.item() < 0.5 * as_absent.item()


@pytest.mark.parametrize("name", HEAD_KINDS)
def test_the_distillation_loss_is_zero_only_where_the_outputs_agree(name):
    network = get_overfitted_network(name)
    with torch.no_grad():
        raw = network.model(build_batch()["img"])
    assert network.head.compute_distillation_loss(raw, raw) == pytest.approx(0, abs=1e-4)
    for key in ("boxes", "scores"):
        assert network.head.compute_distillation_loss(raw | {key: -raw[key]}, raw) > 0.01


@pytest.mark.parametrize(
    ("teacher", "student", "shares_grid"),
    [
        ("cam-vgg-ssd", "mobilenetv2-ssd", True),
        ("v5-cbam", "tiny-eca-l3", True),
        ("rep-smoke", "ember", False),
        ("ember", "rep-smoke", False),
        ("yolo26n", "mobilenetv2-ssd", False),
    ],
)
def test_a_student_learns_from_any_teacher_with_no_labels(teacher, student, shares_grid):
    batch, teacher = build_batch(), get_overfitted_network(teacher)
    unlabelled = batch | {key: batch[key][:0] for key in BOX_KEYS}
    network = fit_network(student, unlabelled, teacher)
    assert Criterion(network, teacher).shares_grid == shares_grid
    assert list_wrong_images(network) == []


def test_rep_smokes_stem_takes_gradients_at_full_size():
    stem = build_rep_conv(3, 16, stride=2).to(memory_format=torch.channels_last)
    images = torch.rand(16, 3, 320, 320).contiguous(memory_format=torch.channels_last)
    for _ in range(3):
        stem(images).sum().backward()
    assert all(values.grad.isfinite().all() for values in stem.parameters())


def test_spark_takes_pixels_as_its_pretrained_backbone_did():
    spark = (
        zoo.build_network(zoo.create_spec("spark", CLASSES, 64), pretrained=True).eval().backbone
    )
    body = create_timm_body(zoo.get_backbone_name("spark"), pretrained=True, pad_type="").eval()
    images = build_batch()["img"]
    actual, expected = (
        spark.rest.stages[0][:2](spark.first(images)),
        body.act1(body.bn1(body.conv_stem(2 * images - 1))),
    )
    # The first row and column see the padding, which is black for one and grey for the other.
    torch.testing.assert_close(actual[..., 1:, 1:], expected[..., 1:, 1:], atol=1e-3, rtol=1e-3)
