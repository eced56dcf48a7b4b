"""What the teacher's and the student's stages share."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path

from firemlops.core.files import compute_file_sha256, compute_json_digest
from firemlops.data.catalog.records import Record
from firemlops.models import zoo
from firemlops.stages.artifacts import read_split, write_curve
from firemlops.training.checkpoint import Checkpoint
from firemlops.training.job import TrainingData
from firemlops.training.progress import EpochResult
from firemlops.training.roles import train_role
from firemlops.training.settings import Role, RoleSettings
from firemlops.workspace import Workspace
from firemlops.workspace.settings import Params


def get_role_settings(params: Params, role: Role, start_path: Path | None = None) -> RoleSettings:
    section = params.get_model_settings(role)
    return RoleSettings(role, params.classes, params.train, section, start_path)


def run_training_stage(workspace: Workspace, role: Role, pool: Sequence[Record] = ()) -> None:
    params = workspace.params
    settings = get_role_settings(params, role, workspace.find_start_weights(params, role))
    train, val = read_split(workspace, "train"), read_split(workspace, "val")
    # The stage's dependencies, as dvc.yaml lists them.
    input_paths = [workspace.get_fingerprint_path(role)]
    input_paths += [workspace.get_split_path("train"), workspace.get_split_path("val")]
    teacher = None
    if role == "student":
        input_paths.append(workspace.get_weights_path("teacher"))
        teacher = zoo.load_optional_network(input_paths[-1])
    input_digest = compute_json_digest([*map(compute_file_sha256, input_paths)])
    checkpoint = Checkpoint(workspace.get_checkpoint_path(role), input_digest)

    data = TrainingData(workspace.root, train, val, pool)
    network, history = train_role(settings, data, teacher, checkpoint)
    zoo.save_network(network, workspace.get_weights_path(role))
    columns = [column.name for column in fields(EpochResult)]
    write_curve(workspace.get_curve_path(role), columns, map(asdict, history))
    checkpoint.path.unlink(missing_ok=True)
