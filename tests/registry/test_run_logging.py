"""Logging runs from several processes and workspaces, and with any class name."""

import subprocess
import sys

import pytest
import toy
from helpers import build_bare_environment

from firemlops.core.files import compute_file_sha256, read_json, write_json
from firemlops.registry.register import register_if_new
from firemlops.registry.store import open_registry

pytestmark = pytest.mark.slow


def test_four_processes_start_on_an_empty_store_at_once(workspace):
    program = """
from pathlib import Path
from firemlops.registry.store import open_registry
from firemlops.workspace import Workspace
with open_registry(Workspace(Path.cwd())) as registry:
    run = registry.client.create_run(registry.ensure_experiment()).info.run_id
    for step in range(20):
        registry.client.log_metric(run, "loss", 1, step=step)
"""
    command, options = [sys.executable, "-c", program], {"env": build_bare_environment()}
    processes = [subprocess.Popen(command, cwd=workspace.root, **options) for _ in range(4)]
    assert [process.wait(300) for process in processes] == [0] * 4
    with open_registry(workspace) as registry:
        assert len(registry.client.search_runs([registry.ensure_experiment()])) == 4


def test_registering_in_one_workspace_does_not_redirect_the_next(registry, workspace):
    toy.register_toy_model(registry, toy.ToyDetector(min_fire_level=0))
    with open_registry(workspace) as other:
        assert other.is_embedded and other.get_champion() is None


def test_any_class_name_can_be_logged(registry):
    names = ["ควัน", "ควิน", "smoke (thin)", "a/../b/", "it's", "ไฟ" + "ั" * 60]
    metrics = read_json(registry.workspace.metrics)
    metrics |= {"per_class": {name: {"ap50": index / 10} for index, name in enumerate(names)}}
    metrics["onnx_sha256"] = compute_file_sha256(
        toy.ToyDetector(min_fire_level=0).save(registry.workspace.onnx)
    )
    write_json(registry.workspace.metrics, metrics)
    logged = registry.client.get_run(register_if_new(registry, "commit").run_id).data.metrics
    values = [value for key, value in logged.items() if key.startswith("per_class.")]
    assert sorted(values) == [index / 10 for index in range(len(names))]
