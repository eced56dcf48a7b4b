"""The gate and the alias, on real ONNX files in a real MLflow registry."""

import json
import shutil
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
import toy
from mlflow.exceptions import MlflowException
from toy import ToyDetector, gate_toy_model, register_toy_model

from firemlops.core.files import write_json
from firemlops.data.catalog.records import MANIFEST, Record, read_rows, write_rows
from firemlops.errors import UserError
from firemlops.registry import embedded, promotion
from firemlops.registry.history import list_alias_changes
from firemlops.registry.promotion import gate_candidate, promote_version, roll_back_champion
from firemlops.registry.register import register_if_new
from firemlops.registry.versions import FORMAT_TAG
from firemlops.services.status import get_workspace_status
from firemlops.workspace.scaffold import change_params

pytestmark = pytest.mark.slow


def get_champion_number(registry):
    return registry.get_champion().number


def summarize_history(registry):
    return [(c.action, c.previous, c.version) for c in list_alias_changes(registry)]


def test_a_better_model_is_promoted_and_its_comparison_is_logged(registry):
    candidate = register_toy_model(registry, ToyDetector(min_fire_level=0))
    outcome = gate_candidate(registry, candidate)
    assert (outcome.decision, get_champion_number(registry)) == ("promoted", 2)
    change = list_alias_changes(registry)[-1]
    assert (change.action, change.previous, change.version) == ("night", 1, 2) and change.time
    directory = Path(registry.client.download_artifacts(candidate.run_id, change.evidence))
    comparison = json.loads((directory / "comparison.json").read_text())
    candidate_metrics, champion_metrics = comparison["candidate"], comparison["champion"]
    assert candidate_metrics["ap50"] > champion_metrics["ap50"]
    assert candidate_metrics["onnx_sha256"] == candidate.onnx_sha256
    assert comparison["folder"] == change.evidence == "gate/1" and comparison["evidence"]
    assert candidate_metrics["setup"] == champion_metrics["setup"]
    assert (directory / "report.html").read_text() == Path(outcome.report).read_text()


@pytest.mark.parametrize(
    ("options", "expected", "unexpected"),
    [
        ({"min_fire_level": 0, "extra_matmul_count": 3}, "gate.max_slowdown", "ap50"),
        ({"min_fire_level": 0.72}, "gate.max_loss.ap50", "false_alarm"),
        ({"min_fire_level": 0, "min_lamp_level": 0.91}, "gate.max_loss.false_alarm_rate", "f1"),
        (
            {"min_fire_level": 0, "detects_small_fires": False},
            "gate.ceilings.small_miss_rate",
            "false_alarm",
        ),
        ({"min_fire_level": 0, "min_fire_level_at_night": 0.85}, "for light 'dark'", "max_loss"),
        (
            {"min_fire_level": 2, "min_lamp_level": 2},
            "f1 is 0.000, under 0.35 (gate.floors.f1)",
            "false_a",
        ),
        ({"bias": 0.6}, "is 1.000, over 0.2 (gate.ceilings.false_alarm_rate)", "small_miss"),
    ],
    ids=[
        "slower",
        "less accurate",
        "better F1 but more false alarms",
        "misses small fires",
        "better overall but misses fires at night",
        "detects nothing",
        "alarms on everything",
    ],
)
def test_a_worse_model_is_rejected_for_the_rule_that_it_violates(
    options, expected, unexpected, registry
):
    outcome = gate_toy_model(registry, ToyDetector(**options))
    assert (outcome.decision, get_champion_number(registry)) == ("rejected", 1)
    assert expected in " ".join(outcome.reasons) and unexpected not in " ".join(outcome.reasons)


def test_a_model_that_trained_on_test_is_rejected(registry):
    outcome = gate_toy_model(registry, ToyDetector(min_fire_level=0), trained_on=("train", "test"))
    assert outcome.decision == "rejected"
    assert ["trained on 200 of the images in the test" in r for r in outcome.reasons] == [True]


def test_a_model_whose_training_group_has_since_entered_test_is_rejected(registry):
    candidate = register_toy_model(registry, ToyDetector(min_fire_level=0))
    manifest = registry.workspace.sources / "toy" / MANIFEST
    *others, last = read_rows(manifest, Record)
    write_rows(manifest, [*others, last.model_copy(update={"split": "held", "group": "0"})])
    violation, note = gate_candidate(registry, candidate).reasons
    assert violation.startswith("it trained on 1 of") and "inflates" in note
    assert get_champion_number(registry) == 1


def list_stored_models(registry):
    files = (registry.workspace.state / "mlflow").rglob("model.onnx")
    return sorted(files, key=lambda file: file.stat().st_mtime)


def test_a_tampered_file_is_rejected_even_with_an_override(registry):
    candidate = register_toy_model(registry, ToyDetector(min_fire_level=0))
    registry.get_onnx_path(candidate)  # an intact local copy must not hide it
    ToyDetector(bias=1).save(list_stored_models(registry)[-1])
    for run_gate in (
        lambda: gate_candidate(registry, candidate),
        lambda: promote_version(registry, 2, "trust me"),
    ):
        with pytest.raises(UserError, match=f"not the file that was .* {candidate.onnx_sha256}"):
            run_gate()
    ToyDetector(bias=1).save(registry.workspace.onnx)
    with pytest.raises(UserError, match="not the file that was evaluated"):
        register_if_new(registry, "")
    assert get_champion_number(registry) == 1


def test_a_lost_champion_stops_the_gate_until_a_user_overrides(registry):
    list_stored_models(registry)[0].unlink()
    shutil.rmtree(registry.workspace.state / "models")
    candidate = register_toy_model(registry, ToyDetector(min_fire_level=0))
    with pytest.raises(MlflowException):
        gate_candidate(registry, candidate)
    assert promote_version(registry, 2, "the disk failed").decision == "promoted"
    with pytest.raises(MlflowException):
        roll_back_champion(registry)
    assert get_champion_number(registry) == 2


def test_a_registry_error_is_not_treated_as_no_champion(registry):
    # This candidate passes if there is no champion.
    candidate = register_toy_model(registry, ToyDetector(min_fire_level=0.72))
    with closing(sqlite3.connect(embedded.get_database_path(registry.workspace))) as database:
        database.execute("ALTER TABLE registered_model_aliases RENAME TO hidden")
        with pytest.raises(MlflowException):
            gate_candidate(registry, candidate)
        database.execute("ALTER TABLE hidden RENAME TO registered_model_aliases")
    assert get_champion_number(registry) == 1


def test_no_nightly_run_undoes_a_rollback_and_a_second_goes_further_back(registry):
    for level in (0.6, 0):
        assert gate_toy_model(registry, ToyDetector(level)).decision == "promoted"
    assert roll_back_champion(registry).version == 2
    assert gate_candidate(registry, registry.get_latest_version()).decision == "unchanged"
    change_params(registry.workspace, {"gate": {"min_cases": 19}})
    assert gate_candidate(registry, registry.get_latest_version()).decision == "unchanged"
    assert roll_back_champion(registry).version == get_champion_number(registry) == 1
    with pytest.raises(UserError, match="no earlier champion"):
        roll_back_champion(registry)
    assert promote_version(registry, 3).decision == "promoted"
    assert roll_back_champion(registry).version == 1


def test_a_waiting_version_is_compared_again_with_the_current_champion(registry):
    change_params(registry.workspace, {"gate": {"wait_for_approval": True}})
    for level in (0.6, 0):
        assert gate_toy_model(registry, ToyDetector(level)).decision == "waiting"
    assert gate_candidate(registry, registry.get_latest_version()).decision == "unchanged"
    status = get_workspace_status(registry.workspace)
    assert (status["champion"]["version"], status["next"]) == (1, "firemlops promote 3")
    assert promote_version(registry, 3).decision == "promoted"
    assert "gate.max_loss.ap50" in " ".join(promote_version(registry, 2).reasons)
    assert promote_version(registry, 3).decision == "unchanged"


def test_a_champion_that_changes_during_the_comparison_is_compared_again(registry, monkeypatch):
    candidate, _ = (register_toy_model(registry, ToyDetector(level)) for level in (0.6, 0))
    evaluate, champion_numbers = promotion.evaluate_candidate, []

    def evaluate_and_change_champion(*arguments, **options):
        evaluation = evaluate(*arguments, **options)
        champion_numbers.append(evaluation.champion.number)
        registry.client.set_registered_model_alias(registry.name, "champion", "3")
        return evaluation

    monkeypatch.setattr(promotion, "evaluate_candidate", evaluate_and_change_champion)
    assert (gate_candidate(registry, candidate).decision, champion_numbers) == ("rejected", [1, 3])
    assert summarize_history(registry) == [("night", None, 1), ("outside", 1, 3)]
    assert roll_back_champion(registry).version == 1


@pytest.mark.parametrize("is_alias_set", [False, True])
def test_an_interrupted_alias_change_leaves_an_accurate_history(
    is_alias_set, registry, monkeypatch
):
    candidate = register_toy_model(registry, ToyDetector(0))
    set_alias = registry.client.set_registered_model_alias

    def raise_interrupt(*arguments):
        if is_alias_set:
            set_alias(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(registry.client, "set_registered_model_alias", raise_interrupt)
        gate_candidate(registry, candidate)
    assert len(list_alias_changes(registry)) == get_champion_number(registry) == 1 + is_alias_set
    gate_candidate(registry, registry.get_latest_version())
    assert summarize_history(registry) == [("night", None, 1), ("night", 1, 2)]


def test_the_child_of_a_rolled_back_version_is_rejected(registry):
    assert gate_toy_model(registry, ToyDetector(min_fire_level=0.6)).decision == "promoted"
    roll_back_champion(registry, "alarms at dusk")  # during the training of version 3
    outcome = gate_toy_model(registry, ToyDetector(min_fire_level=0), parent=2)
    assert (outcome.decision, get_champion_number(registry)) == ("rejected", 1)
    assert "version 2, which was rolled back: alarms at dusk" in outcome.reasons[0]
    assert promote_version(registry, 3).decision == "rejected"

    assert promote_version(registry, 3, "it fixes dusk").decision == "promoted"
    assert roll_back_champion(registry).version == 1


def test_a_teacher_that_started_from_a_rolled_back_version_is_rejected(registry, monkeypatch):
    assert gate_toy_model(registry, ToyDetector(min_fire_level=0.6)).decision == "promoted"
    workspace = registry.workspace
    change_params(workspace, {"teacher": {"start": "champion"}})
    write_json(workspace.start_metadata_path, {"version": 2})
    workspace.get_champion_weights_path("teacher").touch()
    monkeypatch.setattr(toy, "Lineage", partial(toy.Lineage, teacher="ember"))
    candidate = register_toy_model(registry, ToyDetector(min_fire_level=0))
    registry.client.set_registered_model_alias(registry.name, "champion", "1")
    assert "version 2, which was rolled back" in gate_candidate(registry, candidate).reasons[0]


def test_a_version_of_an_unsupported_format_is_an_error(registry):
    for unsupported_format in "14":
        registry.client.set_model_version_tag(registry.name, "1", FORMAT_TAG, unsupported_format)
        with pytest.raises(UserError, match=f"{FORMAT_TAG}={unsupported_format}, but .* 2 and 3"):
            registry.get_champion()
