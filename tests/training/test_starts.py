"""Starting from our own weights, and from Ultralytics' files."""

import os

import pytest
import torch
from helpers import CLASSES, build_untrained_network
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.ops import xywh2xyxy

from firemlops.errors import UserError
from firemlops.models import zoo
from firemlops.training.job import TrainingData, create_job
from firemlops.training.settings import CHAMPION, RoleSettings, StudentSettings, TrainSettings

pytestmark = pytest.mark.slow

IMAGES = torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))


def perturb_weights(network):
    """So that every class and box differs from a new network's."""
    for values in network.parameters():
        if values.requires_grad:
            values.data += 0.05 * torch.randn_like(values)
    return network


def create_student_job(directory, **student):
    section = StudentSettings(**{"start": None} | student)
    start_name = "champion.pt" if section.start == CHAMPION else section.start
    start_path = directory / start_name if start_name else None
    settings = RoleSettings("student", CLASSES, TrainSettings(imgsz=64), section, start_path)
    return create_job(settings, TrainingData(directory, [], []))


@pytest.mark.parametrize("name", ["spark", "tiny-eca-l3", "mobilenetv2-ssd", "yolo26n"])
def test_a_warm_start_matches_classes_by_name(name, tmp_path):
    previous = perturb_weights(build_untrained_network(name, ["person", "lamp", "Fire"]))
    zoo.save_network(previous, tmp_path / "previous.pt")
    network = (
        create_student_job(tmp_path, model=name, start="previous.pt")
        .create_initial_network()
        .eval()
    )
    old, new = previous.model(IMAGES), network.model(IMAGES)
    assert network.spec.classes == CLASSES
    torch.testing.assert_close(network.detect(IMAGES)[0], previous.detect(IMAGES)[0])
    torch.testing.assert_close(new["scores"][:, :-2], old["scores"][:, :-3])
    torch.testing.assert_close(new["scores"][:, -2], old["scores"][:, -1])
    assert not any(new["scores"][:, -1].allclose(other) for other in old["scores"].unbind(1))


def test_weights_of_another_network_are_refused_but_such_a_champion_is_ignored(tmp_path):
    zoo.save_network(build_untrained_network("rep-smoke", block="conv"), tmp_path / "champion.pt")
    with pytest.raises(UserError, match=r"holds rep-smoke \(block: conv\), but the student"):
        create_student_job(tmp_path, model="rep-smoke", start="champion.pt")
    assert create_student_job(tmp_path, model="rep-smoke", start="champion").start is None


def test_only_a_start_from_the_champion_shortens_the_schedule(tmp_path):
    zoo.save_network(build_untrained_network("spark"), tmp_path / "champion.pt")
    cold, from_file, warm, warm_in_full = (
        create_student_job(tmp_path, **settings)
        for settings in (
            {},
            {"start": "champion.pt"},
            {"start": CHAMPION, "warm_epochs": 2},
            {"start": CHAMPION, "warm_epochs": None},
        )
    )
    assert (warm.parent, warm.recipe.epochs, warm.recipe.lr) == (CHAMPION, 2, cold.recipe.lr / 4)
    assert cold.start is None and cold.recipe == from_file.recipe == warm_in_full.recipe


@pytest.mark.parametrize("name", ["yolo26n", "yolo11n", "yolov8n"])
def test_an_ultralytics_file_keeps_its_boxes_and_its_smoke(name, tmp_path):
    original = perturb_weights(DetectionModel(f"{name}.yaml", nc=80, verbose=False)).eval()
    original.names[7] = "Smoke"
    torch.save({"model": original.half()}, tmp_path / "mine.pt")
    expected = original.float()(IMAGES)[0].transpose(1, 2)

    zoo.save_network(
        create_student_job(tmp_path, model="mine.pt").create_initial_network(),
        tmp_path / "converted.pt",
    )
    (tmp_path / "mine.pt").unlink()
    boxes, scores = zoo.load_network(tmp_path / "converted.pt").detect(IMAGES)
    torch.testing.assert_close(boxes, xywh2xyxy(expected[..., :4]), atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(scores[..., 1], expected[..., 4 + 7])


@pytest.mark.parametrize("key", ["model", "start"])
def test_a_file_of_the_wrong_kind_gets_a_message_and_runs_no_code(key, tmp_path):
    class CodeRunningPickle:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": CodeRunningPickle()}, tmp_path / "code.pt")
    torch.save([1], tmp_path / "list.pt")
    (tmp_path / "empty.pt").touch()
    (tmp_path / "text.pt").write_text("version https://git-lfs.github.com/spec/v1")
    fused = DetectionModel("yolo26n.yaml", verbose=False).eval().fuse(verbose=False)
    torch.save({"model": fused}, tmp_path / "fused.pt")
    for name in ("fused.pt", "code.pt", "list.pt", "empty.pt", "text.pt", "yolo26n.pt"):
        with pytest.raises(UserError, match=f"{name}: "):
            create_student_job(tmp_path, **{key: name})
    assert not (tmp_path / "ran").exists()
