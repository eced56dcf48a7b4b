"""The real flow on a small dataset, with DVC, Great Expectations, Prefect, MLflow and FiftyOne.

One first night is shared. Tests that change anything work on a copy of its workspace.
"""

import json
import os
import re
import shutil
import signal
import subprocess
from datetime import UTC, datetime, timedelta
from importlib.metadata import distributions
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import (
    CHECKOUT,
    SCRIPTS,
    build_bare_environment,
    find_processes_in,
    read_file_tree,
    run_firemlops_json,
    run_script,
)

from firemlops.core.files import compute_file_sha256, read_json, write_atomically, write_json
from firemlops.core.yaml_files import read_yaml
from firemlops.data.catalog.verdicts import load_active_verdicts
from firemlops.demo.synthetic_images import draw_scenes
from firemlops.models import zoo
from firemlops.orchestration.retraining import retrain_models
from firemlops.orchestration.warm_start import is_start_current, update_start
from firemlops.registry.promotion import gate_candidate
from firemlops.registry.store import open_registry
from firemlops.review.sync import open_queue
from firemlops.stages.artifacts import read_curve, read_split
from firemlops.stages.reproduction import list_outdated_stages
from firemlops.stages.teacher_check import list_teacher_warnings
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.catalog import load_catalog
from firemlops.workspace.git import commit_all, resolve_commit
from firemlops.workspace.scaffold import change_params
from firemlops.workspace.templates import TEMPLATE_FILES
from firemlops.workspace.versioning import pull_data

pytestmark = [pytest.mark.server, pytest.mark.slow]
SMALL_SETTINGS = {
    "train": {"imgsz": 128, "batch": 8},
    "teacher": {"epochs": 2},
    "student": {"epochs": 4},
    "gate": {"floors": {"fps": 1}},
}


def list_installed_packages():
    return sorted((package.name, package.version) for package in distributions())


def summarize_registry(workspace):
    """Return the champion's number, the latest number and the count of MLflow runs."""
    with open_registry(workspace) as registry:
        runs = registry.client.search_runs(
            [e.experiment_id for e in registry.client.search_experiments()]
        )
        return registry.get_champion().number, registry.get_latest_version().number, len(runs)


@pytest.fixture(scope="module")
def first_run(scenes, tmp_path_factory):
    base = tmp_path_factory.mktemp("loop")
    workspace = Workspace(base / "my workspace")
    run_firemlops_json("init", workspace.root, "--preset", "demo")
    change_params(workspace, SMALL_SETTINGS)
    commit_all(workspace, "Shrink")
    run_firemlops_json("-C", workspace.root, "prefetch", env=dict(os.environ))

    # A copy of the package, whose modules the tests may edit.
    shutil.copytree(CHECKOUT / "firemlops", base / "code" / "firemlops")
    for name in TEMPLATE_FILES:
        write_atomically(base / "code" / name, (CHECKOUT / name).read_bytes())
    env = build_bare_environment(
        PYTHONPATH=f"{CHECKOUT / 'tests' / 'offline'}:{base / 'code'}",
        NETWORK_LOG=str(base / "network.log"),
    )
    draw_scenes(base / "frames", "camera", range(900, 920), dusk_fraction=0.5)
    (base / "frames" / "garbage.jpg").write_bytes(b"not an image")
    before = SimpleNamespace(scenes=read_file_tree(scenes), packages=list_installed_packages())
    run_firemlops_json("-C", workspace.root, "import", scenes, "--keep-splits", env=env)
    run_firemlops_json("-C", workspace.root, "import", base / "frames", "--unlabelled", env=env)
    commit_all(workspace, "Import")
    result = run_script("firemlops", "-C", workspace.root, "nightly", "--json", env=env)
    assert result.returncode == 0, result.stderr
    night, output = json.loads(result.stdout), result.stderr
    return SimpleNamespace(
        workspace=workspace, base=base, env=env, night=night, output=output, before=before
    )


@pytest.fixture
def copy(first_run, tmp_path):
    return Workspace(shutil.copytree(first_run.workspace.root, tmp_path / "copy", symlinks=True))


def run_dvc(workspace, *arguments):
    result = run_script("dvc", *arguments, cwd=workspace.root)
    assert result.returncode == 0, result.stderr
    return result.stdout


def list_reproduced_stages(workspace):
    """Run a plain `dvc repro`."""
    return re.findall(r"^Running stage '(\w+)'", run_dvc(workspace, "repro"), re.MULTILINE)


def is_start_copied(workspace, role):
    paths = (workspace.get_champion_weights_path(role), workspace.get_weights_path(role))
    return paths[0].read_bytes() == paths[1].read_bytes()


def test_the_first_night_promotes_and_the_second_changes_nothing(first_run):
    assert (first_run.night["decision"], first_run.night["version"]) == ("promoted", 1)
    assert first_run.night["queued"] > 0
    assert "Version 1 was promoted" in Path(first_run.night["report"]).read_text()
    assert first_run.night["warnings"] == list_teacher_warnings(first_run.workspace)
    lock = (first_run.workspace.root / "dvc.lock").read_text()
    second = run_firemlops_json("-C", first_run.workspace.root, "nightly", env=first_run.env)
    assert (second["decision"], second["queued"]) == ("unchanged", 0)
    assert (first_run.workspace.root / "dvc.lock").read_text() == lock
    assert summarize_registry(first_run.workspace) == (1, 1, 1)


def test_a_night_shows_a_line_for_each_step_and_logs_the_rest(first_run):
    lines = first_run.output.splitlines()
    assert all(line.startswith("✓ ") for line in lines) and len(lines) < 16, first_run.output
    assert re.search(r"Train the student +\d+:\d\d  epoch 4/4, val AP50 0\.\d+", first_run.output)
    assert re.search(r"Gate .* promoted", first_run.output)
    log = Path(first_run.night["log"]).read_text()
    assert "Running stage 'student'" in log and "epoch 3/4" in log
    assert "firemlops stage" not in log  # DVC logs each command that it runs in a shell


def test_an_edit_to_params_during_a_night_is_left_to_the_next_night(copy):
    change_params(copy, {"student": {"epochs": 3}})
    command = [SCRIPTS / "firemlops", "nightly", "--verbose"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=copy.root, env=build_bare_environment(), **pipes) as night:
        assert any("epoch 1/3" in line for line in night.stderr)
        change_params(copy, {"student": {"epochs": 1}})
        summary, output = night.communicate(timeout=900)
    assert night.returncode == 0, output
    assert summary.splitlines()[-1] == "Next: firemlops review"
    assert "params.yaml was edited during this night" in summary
    assert len(read_curve(copy.get_curve_path("student"))) == 3
    recorded = read_yaml(copy.root / "dvc.lock")["stages"]["code"]["params"]["params.yaml"]
    assert recorded["student"]["epochs"] == 3
    with open_registry(copy) as registry:
        logged = registry.client.get_run(registry.get_latest_version().run_id).data.params
    assert logged["student.epochs"] == "3"
    assert list_outdated_stages(copy) == ["student"]


def test_a_night_stays_on_loopback_installs_nothing_and_leaves_nothing(first_run, scenes):
    log = first_run.base / "network.log"
    assert not log.exists(), log.read_text()
    assert list_installed_packages() == first_run.before.packages
    assert read_file_tree(scenes) == first_run.before.scenes
    assert find_processes_in(first_run.base) == []
    assert json.loads(run_dvc(first_run.workspace, "status", "--json")) == {
        "code": ["always changed"]
    }


def test_the_champion_is_the_evaluated_file_and_finds_fire(first_run, scenes, tmp_path):
    status = run_firemlops_json("-C", first_run.workspace.root, "status")
    assert status["review_queue"] == first_run.night["queued"]
    metrics = read_json(first_run.workspace.metrics)
    onnx_copy = Path(shutil.copy(status["champion"]["onnx"], tmp_path))
    assert compute_file_sha256(onnx_copy) == metrics["onnx_sha256"]
    for model in (["champion"], [onnx_copy, "--data", scenes]):
        scores = run_firemlops_json("-C", first_run.workspace.root, "evaluate", *model)
        assert scores["ap50"] == pytest.approx(metrics["ap50"])

    frames = run_firemlops_json("detect", scenes / "images" / "test", "--model", onnx_copy)[
        "frames"
    ]
    has_fire = {Path(r.name).name: bool(r.boxes) for r in read_split(first_run.workspace, "test")}
    correct_count = sum(frame["alarm"] == has_fire[Path(frame["source"]).name] for frame in frames)
    assert correct_count >= 0.7 * len(has_fire)


def test_a_version_records_its_provenance(first_run):
    workspace = first_run.workspace
    with open_registry(workspace) as registry:
        version = registry.get_champion()
        logged = registry.client.get_run(version.run_id).data
        files = {each.path for each in registry.client.list_artifacts(version.run_id)}
        assert registry.read_training_hashes(version) == {
            r.sha256 for r in read_split(workspace, "train")
        }
    assert files >= {"student.pt", "metrics.json", "dvc.lock", "curves", "gate"}
    assert logged.params["student.epochs"] == "4" and logged.metrics["gflops"] > 0
    assert logged.tags["git_commit"] == resolve_commit(workspace, "HEAD^")
    assert f"md5: {logged.tags['dvc_data_hash']}" in (workspace.root / "dvc.lock").read_text()
    assert logged.tags["dvc_data_hash"].endswith(".dir")
    provenance = [logged.tags[key] for key in ("teacher", "parent", "decision")]
    assert provenance == [workspace.params.teacher.model, "none", "promoted"]


def test_detect_continues_after_a_damaged_image(first_run):
    result = run_script(
        "firemlops", "-C", first_run.workspace.root, "detect", first_run.base / "frames", "--json"
    )
    document = json.loads(result.stdout)
    assert (result.returncode, len(document["frames"]), len(document["errors"])) == (1, 20, 1)


def test_dvc_shows_metrics_params_and_plots(first_run):
    assert "false_alarm_rate" in run_dvc(first_run.workspace, "metrics", "show", "--json")
    assert "train.imgsz" in run_dvc(first_run.workspace, "params", "diff", "--all")
    plots = json.loads(run_dvc(first_run.workspace, "plots", "show", "--json"))
    assert len(plots["data"]) == 3 and not plots.get("errors")


@pytest.mark.parametrize(
    ("pattern", "old", "new", "expected"),
    [
        ("cli/*.py", "\nfrom ", "\nEDITED = True\nfrom ", []),
        ("reporting/*.py", "\nfrom ", "\nEDITED = True\nfrom ", []),
        ("review/*.py", "\nfrom ", "\nEDITED = True\nfrom ", []),
        ("models/zoo.py", "there is no model named", "no model has the name", []),
        ("training/loss.py", "\nfrom ", "\nEDITED = True\nfrom ", ["student", "teacher"]),
    ],
)
def test_only_an_edit_that_affects_results_outdates_stages(
    pattern, old, new, expected, first_run, copy
):
    sources = {file: file.read_text() for file in (first_run.base / "code/firemlops").glob(pattern)}
    assert any(old in source for source in sources.values())
    try:
        for file, source in sources.items():
            file.write_text(source.replace(old, new, 1))
        assert (
            run_script("firemlops", "-C", copy.root, "stage", "code", env=first_run.env).stderr
            == ""
        )
    finally:
        for file, source in sources.items():
            file.write_text(source)
    assert sorted(json.loads(run_dvc(copy, "status", "--json"))) == ["code", *expected]


def test_new_test_images_are_scored_without_training(copy, tmp_path):
    draw_scenes(tmp_path / "more", "test", range(500, 505), dusk_fraction=0.5)
    added = run_firemlops_json("-C", copy.root, "import", tmp_path / "more", "--keep-splits")
    assert list_reproduced_stages(copy) == ["code", "validate", "evaluate"]
    assert read_json(copy.metrics)["counts"]["images"] == 60 + added["splits"]["test"]


def test_the_same_code_installed_elsewhere_reruns_nothing(copy):
    shutil.rmtree(copy.outputs / "code")
    assert list_reproduced_stages(copy) == ["code"]


def test_a_worse_model_is_rejected_and_reviews_reach_its_training(first_run, copy, tmp_path):
    with open_queue(copy) as queue:
        frames = queue.dataset.match({"split": "pool"})
        assert frames.first().filepath.startswith(str(copy.root))
        frames.tag_samples("reviewed")
        reviewed = len(frames)
    # The images must come back from a remote.
    run_dvc(copy, "remote", "add", "--default", "store", tmp_path / "remote")
    run_dvc(copy, "push")
    shutil.rmtree(copy.sources / "frames")
    shutil.rmtree(copy.root / ".dvc" / "cache")
    change_params(copy, {"teacher": {"epochs": 1}, "student": {"epochs": 1, "lr": 1e-6}})

    night = run_firemlops_json("-C", copy.root, "nightly")
    assert (night["decision"], night["verdicts"]) == ("rejected", reviewed)
    assert any("gate.max_loss.ap50" in reason for reason in night["reasons"])
    assert (
        len(read_split(copy, "train")) == len(read_split(first_run.workspace, "train")) + reviewed
    )
    assert summarize_registry(copy) == (1, 2, 2)
    assert summarize_registry(first_run.workspace) == (1, 1, 1)

    # The next pull must keep the verdicts that the remote does not have.
    pull_data(copy)
    assert len(load_active_verdicts(copy.verdicts)) == reviewed
    with open_registry(copy) as registry:
        assert gate_candidate(registry, registry.get_latest_version()).decision == "unchanged"
        change_params(copy, {"gate": {"min_cases": 4}})
        assert gate_candidate(registry, registry.get_latest_version()).decision == "rejected"


def test_ctrl_c_ends_a_night_promptly_and_the_next_resumes(copy):
    change_params(copy, {"teacher": {"epochs": 4}})
    with subprocess.Popen(
        [SCRIPTS / "firemlops", "nightly", "--verbose"],
        cwd=copy.root,
        env=build_bare_environment(),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A test run in the background would otherwise pass on its ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as night:
        assert any("epoch 2/4" in line for line in night.stderr)
        os.killpg(night.pid, signal.SIGINT)
        output = night.communicate(timeout=60)[1]
    assert "Traceback" not in output and "✗ Train the teacher" in output
    assert night.returncode == 130
    assert find_processes_in(copy.root) == []
    assert summarize_registry(copy) == (1, 1, 1)

    resumed = run_script("firemlops", "-C", copy.root, "stage", "teacher").stderr
    assert "resumes after epoch 2" in resumed and "epoch 2/4" not in resumed
    assert [epoch["epoch"] for epoch in read_curve(copy.get_curve_path("teacher"))] == [1, 2, 3, 4]
    assert not copy.get_checkpoint_path("teacher").exists()


def test_a_night_starts_from_the_champion_and_a_promotion_retrains_nothing(copy):
    student = {"start": "champion", "epochs": 1, "warm_epochs": "none", "lr": 1e-6}
    any_loss = {"max_loss": dict.fromkeys(copy.params.gate.max_loss, 1), "guarded": []}
    teacher = {"model": "none", "warm_epochs": "none"}
    change_params(copy, {"teacher": teacher, "student": student, "gate": any_loss})
    inherited = zoo.load_network(copy.get_weights_path("student"))
    inherited.lineage.images.append(removed_hash := "f" * 64)
    (stored,) = (copy.state / "mlflow").rglob("student.pt")
    zoo.save_network(inherited, stored)
    initial_ap50 = read_json(copy.metrics)["ap50"]
    commit_all(copy, "Start from the champion")
    night = run_firemlops_json("-C", copy.root, "nightly")
    assert (night["decision"], night["version"], night["warnings"]) == ("promoted", 2, [])
    assert read_json(copy.metrics)["ap50"] > 0.8 * initial_ap50
    with open_registry(copy) as registry:
        assert registry.client.get_model_version(registry.name, "2").tags["parent"] == "1"
        assert removed_hash in registry.read_training_hashes(registry.get_latest_version())
    assert not json.loads(run_dvc(copy, "plots", "show", "--json")).get("errors")

    assert retrain_models(copy, 0) == [] and copy.read_start_metadata()["version"] == 1
    change_params(copy, {"student": {"epochs": 2}})
    assert not is_start_current(copy)
    update_start(copy, load_catalog(copy))
    assert is_start_copied(copy, "student")


def test_too_few_new_labels_defer_training(copy, tmp_path):
    change_params(copy, {"night": {"min_new_labels": 50}})
    draw_scenes(tmp_path / "more", "train", range(600, 606), dusk_fraction=0.5)
    imported = run_firemlops_json("-C", copy.root, "import", tmp_path / "more", "--keep-splits")
    count, lock = imported["splits"]["train"], (copy.root / "dvc.lock").read_text()
    assert retrain_models(copy, 0) == [
        f"{count} new labels wait for the 50 of night.min_new_labels"
    ]
    assert (copy.root / "dvc.lock").read_text() == lock


def test_the_champions_weights_are_copied_only_for_a_warm_start(copy):
    def update_and_list_weights(catalog, **metadata):
        write_json(copy.start_metadata_path, copy.read_start_metadata() | metadata)
        update_start(copy, catalog)
        return list(copy.start_directory.glob("*.pt"))

    change_params(copy, {role: {"start": "champion"} for role in ("teacher", "student")})
    assert not update_and_list_weights(catalog := load_catalog(copy))  # the settings are new
    assert update_and_list_weights(catalog)
    assert is_start_copied(copy, "teacher") and is_start_copied(copy, "student")
    week_ago = (datetime.now(UTC) - timedelta(days=7)).isoformat()
    assert not update_and_list_weights(catalog, scratch_at=week_ago)
    assert update_and_list_weights(catalog)
    removed_hash = read_split(copy, "train")[0].sha256
    assert not update_and_list_weights([each for each in catalog if each.sha256 != removed_hash])


def test_dvc_exp_run_sets_a_detector_and_its_option(copy):
    commit_all(copy, "A night")
    settings = ["teacher.model=none", "student.model=tiny-eca-l3", "student.epochs=1"]
    settings += ["+student.options.attention=scse"]
    run_dvc(copy, "exp", "run", *(f"--set-param={setting}" for setting in settings))
    spec = zoo.load_network(copy.get_weights_path("student")).spec
    assert (spec.name, spec.options) == ("tiny-eca-l3", {"heads": 3, "attention": "scse"})
    assert read_json(copy.metrics)["onnx_sha256"] == compute_file_sha256(copy.onnx)
    assert "scse" in run_dvc(copy, "exp", "show", "--json")
    assert "student.model" in run_dvc(copy, "params", "diff")


def test_kfold_scores_each_train_image_once_and_changes_no_model(copy):
    change_params(copy, {"teacher": {"model": "none"}, "student": {"epochs": 1}})
    before, images = compute_file_sha256(copy.onnx), len(read_split(copy, "train"))
    result = run_firemlops_json("-C", copy.root, "kfold", "--folds", 2)
    first_fold, second_fold = result["folds"]
    scored_count = first_fold["counts"]["images"]
    assert scored_count == second_fold["train_images"] == images - first_fold["train_images"]
    one, other = first_fold["ap50"], second_fold["ap50"]
    assert result["mean"]["ap50"] == pytest.approx((one + other) / 2)
    assert result["spread"]["ap50"] == pytest.approx(abs(one - other) / 2**0.5)
    assert compute_file_sha256(copy.onnx) == before


def test_interference_mosaics_hold_every_fire_of_the_split(first_run):
    plain = read_json(first_run.workspace.metrics)["counts"]
    scores = run_firemlops_json(
        "evaluate", first_run.workspace.onnx, "--interference", cwd=first_run.workspace.root
    )
    counts = scores["counts"]
    assert (counts["images"], counts["boxes"]) == (plain["positives"], plain["boxes"])


def test_the_champion_loads_from_a_moved_workspace_unless_it_was_altered(copy):
    shutil.rmtree(copy.state / "models")
    assert run_firemlops_json("-C", copy.root, "status")["champion"]["version"] == 1

    shutil.rmtree(copy.state / "models")
    (stored,) = (copy.state / "mlflow").rglob("model.onnx")
    stored.write_bytes(stored.read_bytes() + b"\0")
    result = run_script("firemlops", "-C", copy.root, "status")
    assert result.returncode == 1 and "not the file that was evaluated" in result.stderr
