"""The FiftyOne adapter against a real mongod. tests/curation covers the rules that it applies."""

import shutil
from pathlib import Path

import pytest
import toy
from helpers import import_source, run_firemlops_json, write_yolo
from toy import ToyDetector, build_toy_frame, write_source

from firemlops.data.catalog.records import Box
from firemlops.data.catalog.verdicts import (
    list_verdict_files,
    load_active_verdicts,
)
from firemlops.errors import UserError
from firemlops.registry.promotion import gate_candidate
from firemlops.review import sync
from firemlops.review.app import install_plugin
from firemlops.review.mongod import run_mongod
from firemlops.review.refill import enqueue_requested_images, refill_review_queue
from firemlops.review.sync import (
    open_queue,
    reconcile_queue,
    sync_if_changed,
    sync_verdicts,
    undo_last_sync,
)
from firemlops.services.status import get_workspace_status
from firemlops.workspace.datasets.catalog import load_catalog
from firemlops.workspace.datasets.ingest import remove_source
from firemlops.workspace.datasets.snapshot import load_snapshot
from firemlops.workspace.git import commit_all, run_git
from firemlops.workspace.scaffold import change_params, create_workspace
from firemlops.workspace.versioning import open_dvc

pytestmark = pytest.mark.server

FIRST, SECOND, DRAWN = (Box("fire", x, 48, x + 16, 64) for x in (0, 32, 48))


@pytest.fixture
def queue(workspace, tmp_path):
    frames = {name: build_toy_frame("lamp") for name in "abcd"}
    rgb, fields = build_toy_frame("lamp")
    frames["two"] = rgb | build_toy_frame("lamp", column=2)[0], fields
    frames |= {split: build_toy_frame("lamp", split=split) for split in ("val", "test")}
    frames["tiny"] = build_toy_frame("small", split="train")
    write_source(workspace, "site", frames)
    champion = ToyDetector(detects_small_fires=False).save(tmp_path / "model.onnx")
    candidate = ToyDetector().save(tmp_path / "candidate.onnx")
    with open_queue(workspace) as review_queue:
        assert refill_review_queue(workspace, champion, 1, candidate) == 7
        review_queue.dataset.reload()
        yield review_queue


def get_sample(queue, name):
    return queue.dataset.match({"name": name}).last()


def click_verdict(queue, choice, *names, boxes=()):
    """Run the plugin's operator on the images, or on the champion's boxes with these indices."""
    import fiftyone.operators as foo

    install_plugin(queue.workspace.state / "review" / "plugins")
    samples = [get_sample(queue, name) for name in names]
    labels = [
        {"sample_id": s.id, "label_id": s.predictions.detections[i].id, "field": "predictions"}
        for s in samples
        for i in boxes
    ]
    context = {"dataset": queue.dataset, "selected": [s.id for s in samples]}
    context |= {"selected_labels": labels, "params": {"choice": choice}}
    foo.execute_operator("@firemlops/review/give_verdict", context).raise_exceptions()


def draw_boxes(queue, name, *boxes):
    from firemlops.review.labels import convert_to_fiftyone_label

    sample = get_sample(queue, name)
    sample.ground_truth = convert_to_fiftyone_label(boxes, toy.SIDE, toy.SIDE)
    sample.save()


def reload_and_sync(queue):
    """As `review --sync` does, without the cost of opening the queue again."""
    reconcile_queue(queue, load_snapshot(queue.workspace))
    return sync_verdicts(queue)


def sync_records(queue):
    assert reload_and_sync(queue)[1] == []
    assert reload_and_sync(queue) == (0, [])
    return {record.name: record for record in load_catalog(queue.workspace)}


def test_the_queue_shows_both_models_the_patches_and_the_plot(workspace, queue):
    tiny, dataset = get_sample(queue, "tiny"), queue.dataset
    counts = [len(tiny[field].detections) for field in ("ground_truth", "predictions", "candidate")]
    assert (counts, tiny.why) == ([1, 0, 1], "missed 1 small")
    assert len(dataset.load_saved_view("Alarms in new frames")) == 5
    assert sorted(dataset.load_saved_view("Errors, box by box").values("type")) == ["fn", "fp"]
    assert dataset.load_brain_results("looks").points.shape == (7, 2)
    # The App shows the imported file itself, at its full size.
    files = {str(workspace.root / record.path) for record in load_catalog(workspace)}
    assert set(dataset.values("filepath")) < files
    assert get_workspace_status(workspace)["review_kinds"]["missed_small_fire"] == 1


def test_each_verdict_reaches_the_data_and_harmless_smoke_is_never_a_negative(workspace, queue):
    choices = {"a": "fire", "b": "false_alarm:lamp", "c": "harmless", "d": "unsure"}
    for name, choice in choices.items():
        click_verdict(queue, choice, name)
    click_verdict(queue, "label_right", "tiny")
    click_verdict(queue, "false_alarm:sun", "val")
    records = sync_records(queue)
    assert {name: (r.split, r.boxes, r.tag, r.hard) for name, r in records.items()} == {
        "a": ("train", (FIRST,), None, False),
        "b": ("train", (), "lamp", True),
        "c": ("train", (FIRST,), None, False),
        "d": ("pool", None, None, False),
        "two": ("pool", None, None, False),
        "val": ("val", (), "sun", True),
        "test": ("test", (), None, False),
        "tiny": ("train", (Box("fire", 0, 48, 4, 52),), None, True),
    }
    verdict = load_active_verdicts(workspace.verdicts)[records["b"].sha256]
    assert verdict.reviewed_by and verdict.reviewed_at <= verdict.synced_at
    assert (verdict.model_version, verdict.predicted) == (1, (FIRST,))
    assert queue.get_pending_view().values("name") == ["two"]

    draw_boxes(queue, "c")
    assert sync_records(queue)["c"].boxes is None


def test_a_verdict_on_one_box_does_not_apply_to_the_others(workspace, queue):
    click_verdict(queue, "false_alarm:lamp", "a", boxes=[0])
    click_verdict(queue, "fire", "two", boxes=[1])
    assert [sync_records(queue)[name].split for name in ("a", "two")] == ["pool"] * 2
    (rejected,) = get_sample(queue, "a").predictions.detections
    confirmed = get_sample(queue, "two").ground_truth.detections[1]
    assert (rejected.tags, confirmed.tags) == (["rejected"], ["confirmed"])

    click_verdict(queue, "false_alarm:lamp", "two")
    assert get_sample(queue, "two").ground_truth.detections[0].id == confirmed.id
    click_verdict(queue, "fire", "a")
    records = sync_records(queue)
    assert (records["two"].boxes, records["a"].boxes) == ((SECOND,), None)
    click_verdict(queue, "undo", "a", "two")
    for field in ("ground_truth", "predictions", "candidate", "labels_before"):
        assert queue.dataset.distinct(f"{field}.detections.tags") == []


def test_edits_count_on_a_labelled_image_and_wait_for_the_tag_on_a_new_one(workspace, queue):
    for name in ("val", "a"):
        draw_boxes(queue, name, DRAWN._replace(label="Smoke"))
    smoke, records = DRAWN._replace(label="smoke"), sync_records(queue)
    assert (records["val"].split, records["val"].boxes) == ("val", (smoke,))
    assert records["a"].boxes is None
    queue.dataset.match({"name": "a"}).tag_samples("reviewed")
    assert sync_records(queue)["a"].boxes == (smoke,)

    draw_boxes(queue, "a", DRAWN._replace(label="lamp"))
    count, (warning,) = reload_and_sync(queue)
    assert count == 0 and warning.startswith("a was not synced") and "'lamp'" in warning


def test_verdicts_are_undone_by_appending(workspace, queue):
    click_verdict(queue, "fire", "a", "val")
    sync_records(queue)
    click_verdict(queue, "false_alarm:fog", "a", "b")
    sync_records(queue)
    contents = {file: file.read_bytes() for file in list_verdict_files(workspace.verdicts)}

    assert undo_last_sync(queue) == 2
    records = sync_records(queue)
    assert (records["a"].boxes, records["b"].split) == ((FIRST,), "pool")
    assert (get_sample(queue, "a").verdict, get_sample(queue, "b").tags) == ("fire", [])
    click_verdict(queue, "undo", "a", "val")
    records = sync_records(queue)
    assert (records["a"].boxes, records["val"].boxes, load_active_verdicts(workspace.verdicts)) == (
        None,
        (),
        {},
    )
    assert {file: file.read_bytes() for file in contents} == contents


def test_each_undo_reverts_one_more_sync(workspace, queue):
    for name in "ab":
        click_verdict(queue, "fire", name)
        sync_records(queue)
    for expected in ([(FIRST,), None], [None, None]):
        assert undo_last_sync(queue) == 1
        records = sync_records(queue)
        assert [records[name].boxes for name in "ab"] == expected
    assert len(queue.get_pending_view()) == 7
    with pytest.raises(UserError, match="no verdicts to undo"):
        undo_last_sync(queue)


def test_verdicts_that_a_checkout_removed_are_synced_again(workspace, queue):
    click_verdict(queue, "fire", "a", "b")
    sync_records(queue)
    commit_all(workspace, "Review")
    click_verdict(queue, "false_alarm:lamp", "a", "c")
    click_verdict(queue, "undo", "b")
    assert sync_if_changed(workspace) == (3, [])
    run_git(workspace, "stash")
    with open_dvc(workspace, "checkout") as repo:
        repo.checkout(["data/verdicts.dvc"])
    assert len(list_verdict_files(workspace.verdicts)) == 1

    assert sync_if_changed(workspace) == (3, [])
    records = sync_records(queue)
    assert [records[name].boxes for name in "abc"] == [(), None, ()]


def test_a_verdict_on_outdated_labels_does_not_override_an_import(workspace, tmp_path):
    names, fire = [f"train/{name}.jpg" for name in "abc"], (Box("fire", 16, 12, 48, 36),)
    import_source(workspace, dataset := write_yolo(tmp_path / "set", dict.fromkeys(names, "")))
    with open_queue(workspace) as queue:
        enqueue_requested_images(queue, "source/*", ToyDetector().save(tmp_path / "model.onnx"), 1)
        a, b, c = sorted(queue.dataset.values("name"))
        click_verdict(queue, "label_right", a)
        sync_records(queue)
        import_source(workspace, write_yolo(dataset, dict.fromkeys(names, "0 0.5 0.5 0.5 0.5")))
        click_verdict(queue, "label_right", b)  # the App still shows no label
        _, (warning,) = reload_and_sync(queue)
        assert warning.startswith(b) and "a later import replaced" in warning
        assert [record.boxes for record in load_catalog(workspace)] == [fire] * 3

        assert sorted(queue.get_pending_view().values("name")) == [b, c]
        click_verdict(queue, "label_right", b, c)
        records = sync_records(queue)
    assert [
        load_active_verdicts(workspace.verdicts)[records[name].sha256].boxes for name in (b, c)
    ] == [fire] * 2


def test_removed_images_leave_the_queue_and_keep_their_unsynced_verdicts(workspace, tmp_path):
    dataset = write_yolo(tmp_path / "set", {f"train/{name}.jpg": "" for name in "abc"})
    import_source(workspace, dataset)
    with open_queue(workspace) as queue:
        enqueue_requested_images(queue, "source/*", ToyDetector().save(tmp_path / "model.onnx"), 1)
        click_verdict(queue, "false_alarm:fog", name := queue.dataset.first().name)
    assert get_workspace_status(workspace)["review_queue"] == 2
    remove_source(workspace, "source")
    assert get_workspace_status(workspace)["review_queue"] == 0
    with open_queue(workspace) as queue:
        assert len(queue.dataset) == 0
        import_source(workspace, dataset)
    with open_queue(workspace) as queue:
        assert sync_records(queue)[name].tag == "fog"


def test_a_change_of_classes_adds_no_review_and_loses_none(workspace, queue):
    click_verdict(queue, "fire", "a")
    click_verdict(queue, "false_alarm:lamp", "b", "c")
    change_params(workspace, {"classes": ["smoke", "steam"]})
    with open_queue(workspace) as reopened:
        assert sync_verdicts(reopened) == (3, [])
        click_verdict(reopened, "false_alarm:lamp", "c", "d")
        assert sync_verdicts(reopened) == (2, [])
    verdicts = [
        load_active_verdicts(workspace.verdicts)[get_sample(queue, name).sha256] for name in "abcd"
    ]
    assert verdicts[0].boxes == (FIRST,)
    assert [v.classes for v in verdicts] == [("fire", "smoke")] * 2 + [("smoke", "steam")] * 2


def test_a_queue_of_format_2_keeps_its_synced_and_unsynced_work(workspace, queue):
    click_verdict(queue, "fire", "a", "val")
    click_verdict(queue, "false_alarm:lamp", "b")
    sync_records(queue)
    click_verdict(queue, "false_alarm:fog", "c", "tiny")
    reviews = queue.dataset.values(["id", "ground_truth", "tags", "verdict"])
    queue.dataset.delete_sample_fields(["imported_labels", "synced_file", "classes"])
    queue.dataset.info["format"] = 2
    queue.dataset.save()
    with open_queue(workspace) as migrated:
        assert migrated.dataset.values(["id", "ground_truth", "tags", "verdict"]) == reviews
        assert sync_verdicts(migrated) == (2, [])
        records = sync_records(migrated)
    assert (records["val"].boxes, records["tiny"].tag) == ((FIRST,), "fog")

    for unsupported_format in (1, 4):
        queue.dataset.info["format"] = unsupported_format
        queue.dataset.save()
        with pytest.raises(UserError, match=f"format={unsupported_format}"), open_queue(workspace):
            pass


def test_a_pipeline_run_reads_the_queue_only_when_a_sample_has_changed(
    workspace, queue, monkeypatch
):
    reads, find = [], type(queue).find_unsynced
    monkeypatch.setattr(type(queue), "find_unsynced", lambda self: reads.append(1) or find(self))
    assert (sync_if_changed(workspace), reads) == ((0, []), [])
    queue.dataset.match({"name": "a"}).tag_samples("reviewed")
    loads = []
    monkeypatch.setattr(sync, "load_snapshot", lambda w: loads.append(1) or load_snapshot(w))
    assert (sync_if_changed(workspace), len(loads)) == ((1, []), 1)
    reads.clear()
    assert (sync_if_changed(workspace), reads) == ((0, []), [])


def test_a_pipeline_run_follows_the_queue_to_its_new_name(workspace, queue):
    assert sync_if_changed(workspace) == (0, [])
    queue.dataset.clone("renamed-review", persistent=True).match({"name": "a"}).tag_samples(
        "reviewed"
    )
    change_params(workspace, {"registry": {"name": "renamed"}})
    assert sync_if_changed(workspace) == (1, [])


def test_a_refill_keeps_unsynced_work_and_requeues_only_new_errors(workspace, queue, tmp_path):
    click_verdict(queue, "false_alarm:lamp", "a", "val")
    click_verdict(queue, "fire", "b")
    sync_records(queue)
    draw_boxes(queue, "c", DRAWN)
    click_verdict(queue, "false_alarm:fog", "d")
    reviews = queue.dataset.values(["ground_truth", "tags", "verdict"])
    assert (
        refill_review_queue(
            workspace, ToyDetector(0.6, detects_small_fires=False).save(tmp_path / "2.onnx"), 2
        )
        == 0
    )
    assert refill_review_queue(workspace, ToyDetector(bias=0.6).save(tmp_path / "3.onnx"), 3) == 3
    queue.dataset.reload()
    assert queue.dataset.limit(7).values(["ground_truth", "tags", "verdict"]) == reviews

    # "Unsure" about the new error must not lose the earlier verdict.
    click_verdict(queue, "unsure", "a")
    assert sync_records(queue)["a"].boxes == ()


def test_deleting_the_database_loses_nothing_that_was_synced(workspace, tmp_path):
    write_source(workspace, "site", {name: build_toy_frame("lamp") for name in "abc"})
    refill_review_queue(workspace, model := ToyDetector().save(tmp_path / "model.onnx"), 1)
    with open_queue(workspace) as queue:
        click_verdict(queue, "false_alarm:lamp", "a")
        draw_boxes(queue, "b", DRAWN)
    assert run_firemlops_json("-C", workspace.root, "review", "--sync")["verdicts"] == 2
    assert workspace.verdicts.with_suffix(".dvc").is_file()

    shutil.rmtree(workspace.state / "review" / "data")
    with open_queue(workspace) as queue:
        assert refill_review_queue(workspace, model, 1) == 2
        assert sorted(queue.get_pending_view().values("name")) == ["b", "c"]
        click_verdict(queue, "label_right", "b")
        records = sync_records(queue)
    assert (records["a"].boxes, records["b"].boxes) == ((), (DRAWN,))


def test_a_corrected_test_label_is_gated_again_and_the_report_counts_fixed_errors(registry):
    workspace, model = registry.workspace, registry.get_onnx_path(registry.get_champion())
    write_source(
        workspace,
        "site",
        {"lamp": build_toy_frame("lamp"), "dim": build_toy_frame("fire", 0.56, 2)},
    )
    candidate = toy.register_toy_model(registry, ToyDetector(min_fire_level=0.72, min_lamp_level=2))
    assert gate_candidate(registry, candidate).decision == "rejected"
    with open_queue(workspace) as queue:
        assert enqueue_requested_images(queue, "site/*", model, 1) == 2
        assert enqueue_requested_images(queue, "}}3.png", model, 1) == 1
        click_verdict(queue, "false_alarm:lamp", "lamp")
        draw_boxes(queue, "dim", SECOND)
        click_verdict(queue, "fire", "dim")
        draw_boxes(queue, name := f"{toy.INJECTION_TEXT}3.png", DRAWN)
        assert sync_records(queue)[name].split == "test"
    decision = gate_candidate(registry, registry.get_latest_version())
    page = " ".join(Path(decision.report).read_text().split())
    assert decision.decision == "rejected" and "boxes 121" in page
    assert "1 of 1 false alarms are fixed" in page and "0 of 2 missed fires are fixed" in page


def test_an_unrelated_workspace_on_the_same_database_gets_its_own_queue(
    workspace, tmp_path, monkeypatch
):
    write_source(workspace, "site", {"a": build_toy_frame("lamp")})
    unrelated = create_workspace(tmp_path / "indoor", "cpu")
    with run_mongod(tmp_path / "database") as uri:
        monkeypatch.setenv("FIFTYONE_DATABASE_URI", uri)
        assert refill_review_queue(workspace, ToyDetector().save(tmp_path / "model.onnx"), 1) == 1
        with open_queue(unrelated) as queue:
            assert queue.dataset.name.startswith("fire-detector-review-")
        with open_queue(workspace) as queue:
            assert (queue.dataset.name, len(queue.get_pending_view())) == (
                "fire-detector-review",
                1,
            )
