"""The images that a pipeline run selects for review, with real ONNX files."""

from contextlib import ExitStack

import pytest
from helpers import draw_test_image
from toy import ToyDetector, build_toy_frame, write_source

from firemlops.curation.predictions import open_prediction_cache
from firemlops.curation.ranking import Ranker
from firemlops.curation.settings import ReviewSettings
from firemlops.data.catalog.records import Box
from firemlops.data.catalog.verdicts import ReviewAnnotation, append_verdicts, load_active_verdicts
from firemlops.workspace.datasets.catalog import load_catalog
from firemlops.workspace.datasets.embeddings import open_embedding_cache

pytestmark = pytest.mark.slow

FIRE = Box("fire", 0, 48, 16, 64)


@pytest.fixture
def select_images(workspace, tmp_path):
    with ExitStack() as stack:

        def open_cache(detector):
            model = detector.save(tmp_path / "model.onnx")
            return stack.enter_context(open_prediction_cache(model, workspace.root, tmp_path))

        def select(detector, teacher=None, budget=100, random_share=0, **options):
            settings = ReviewSettings(budget=budget, random_share=random_share)
            catalog, select.cache = load_catalog(workspace), open_cache(detector)
            embed = open_embedding_cache(workspace).compute_content_vectors
            small_area = workspace.params.evaluate.small_area
            teacher = teacher and open_cache(teacher)
            ranker = Ranker(settings, small_area, select.cache, embed, teacher, **options)
            return ranker.select_candidates(catalog, [r for r in catalog if r.split == "train"])

        yield select


def get_kinds(candidates):
    return {c.record.name: [reason.kind for reason in c.reasons] for c in candidates}


def get_image_counts(candidates):
    return sorted(candidate.image_count for candidate in candidates)


def build_negative_verdict(record, predicted):
    fields = {"synced_by": "", "synced_at": 0, "model_version": 1}
    return ReviewAnnotation(sha256=record.sha256, boxes=(), predicted=predicted, **fields)


def test_each_kind_of_reason_is_mined_with_its_text(workspace, select_images):
    frames = {
        "correct": build_toy_frame("fire", split="train"),
        "loose": build_toy_frame("fire", split="train", boxes=(Box("fire", 0, 40, 32, 64),)),
        "lamp": build_toy_frame("lamp", split="train"),
        "tiny": build_toy_frame("small", split="val"),
        "misplaced": build_toy_frame("fire", split="train", boxes=(Box("fire", 40, 48, 56, 64),)),
        "lamp in test": build_toy_frame("lamp", split="test"),
        "alarm": build_toy_frame("fire"),
        "faint": build_toy_frame("fire", 0.35),
        "small": build_toy_frame("small"),
        "west": (draw_test_image(1, 240) // 32, {"split": "pool", "boxes": None, "camera": "west"}),
    }
    write_source(workspace, "site", frames)
    candidates = select_images(ToyDetector(0.1, detects_small_fires=False), ToyDetector(0.1))
    kinds = get_kinds(candidates)
    assert "false_positive" not in kinds.pop("loose", [])
    assert kinds == {
        "lamp": ["false_positive", "label_error"],
        "tiny": ["missed_small_fire"],
        "misplaced": ["false_positive", "label_error"],
        "alarm": ["new_alarm"],
        "faint": ["unsure"],
        "small": ["teacher_fire"],
        "west": ["new_camera"],
    }
    texts = {candidate.record.name: candidate.reasons[-1].text for candidate in candidates}
    assert texts["misplaced"] == "fire 1.00, and a label may be misplaced"
    assert texts["small"] == "the teacher sees a small fire 1.00"


def test_hard_negatives_rank_first_and_every_kind_is_selected(workspace, select_images):
    frames = {f"fire {n}": build_toy_frame("fire", split="train", boxes=()) for n in range(9)}
    frames["lamp"] = build_toy_frame("lamp", split="train", tag="lamp")
    frames["faint"] = build_toy_frame("fire", 0.35)
    write_source(workspace, "site", frames)
    first, _, third = select_images(ToyDetector(0.1), budget=3)
    assert (first.record.name, third.record.name) == ("lamp", "faint")


def test_a_recurring_alarm_on_one_camera_is_one_candidate_with_its_count(workspace, select_images):
    frames = {f"north {n}": build_toy_frame("lamp", camera="north") for n in range(50)}
    frames["other position"] = build_toy_frame("lamp", column=2, camera="north")
    frames["south"] = build_toy_frame("lamp", camera="south")
    first, *_ = write_source(workspace, "site", frames)
    assert get_image_counts(select_images(ToyDetector())) == [1, 1, 50]
    # While one image of the cluster is pending, later runs do not select the other 49.
    queued = {first.sha256}
    assert set(get_kinds(select_images(ToyDetector(), queued=queued))) == {
        "other position",
        "south",
    }
    # Nor after its verdict, until a model could have trained on it.
    append_verdicts(workspace.verdicts, [build_negative_verdict(first, [FIRE])])
    verdicts = load_active_verdicts(workspace.verdicts)
    assert len(select_images(ToyDetector(), queued=queued, verdicts=verdicts)) == 2
    assert get_image_counts(select_images(ToyDetector(), verdicts=verdicts)) == [1, 1, 49]


def test_the_random_frames_do_not_depend_on_the_model(workspace, select_images):
    write_source(workspace, "site", {str(n): build_toy_frame("fire", n / 40) for n in range(40)})
    random_names = []
    for detector in (ToyDetector(0), ToyDetector(2)):
        kinds = get_kinds(select_images(detector, budget=20, random_share=0.2))
        random_names.append({name for name in kinds if "random" in kinds[name]})
    assert len(random_names[0]) == 4 and random_names[0] == random_names[1]


def test_a_reviewed_image_is_selected_again_only_for_a_new_error(workspace, select_images):
    (lamp,) = write_source(workspace, "site", {"lamp": build_toy_frame("lamp", split="train")})

    def select_names(predicted):
        verdicts = {lamp.sha256: build_negative_verdict(lamp, predicted)}
        return list(get_kinds(select_images(ToyDetector(), verdicts=verdicts)))

    assert select_names([FIRE._replace(x2=20)]) == select_names(None) == []
    assert select_names([]) == select_names([FIRE._replace(x1=40, x2=56)]) == ["lamp"]


def test_only_new_frames_and_new_models_are_scored(workspace, select_images):
    def count_scored(detector):
        select_images(detector)
        return select_images.cache.scored_count

    write_source(workspace, "one", {str(n): build_toy_frame("fire") for n in range(5)})
    assert [count_scored(ToyDetector()), count_scored(ToyDetector())] == [5, 0]
    write_source(workspace, "other", {f"new {n}": build_toy_frame("fire") for n in range(2)})
    assert [count_scored(ToyDetector()), count_scored(ToyDetector(0))] == [2, 7]
