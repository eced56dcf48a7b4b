"""Exports the student to ONNX."""

from firemlops.core.files import write_atomically
from firemlops.models import zoo
from firemlops.stages.artifacts import read_split
from firemlops.training.onnx_export import export_network
from firemlops.workspace import Workspace


def run(workspace: Workspace) -> None:
    settings, val = workspace.params.export, read_split(workspace, "val")
    student = zoo.load_network(workspace.get_weights_path("student"))
    write_atomically(workspace.onnx, export_network(student, val, workspace.root, settings))
