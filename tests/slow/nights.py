"""A small workspace with remotes, and helpers that inspect processes and databases."""

import os
import re
import sqlite3
import subprocess
from contextlib import closing, suppress

import psutil
from helpers import run_firemlops_json, run_script

from firemlops.demo.synthetic_images import draw_scenes
from firemlops.workspace import Workspace
from firemlops.workspace.git import commit_all, run_git
from firemlops.workspace.scaffold import change_params

TINY_SETTINGS = {
    "train": {"imgsz": 96, "batch": 8},
    "teacher": {"start": "champion", "epochs": 1, "warm_epochs": 1},
    "student": {"start": "champion", "epochs": 5, "warm_epochs": 3},
    "evaluate": {"timed_frames": 10},
    "gate": {
        "floors": {"f1": 0.05, "ap50": 0.05, "ap": 0.01, "fps": 1},
        "ceilings": {"false_alarm_rate": 1},
        # So that every run without a fault promotes.
        "max_loss": dict.fromkeys(("ap50", "f1", "recall", "false_alarm_rate"), 1),
        "guarded": [],
        "max_slowdown": "none",
    },
    "review": {"teacher_frames": 0},
}
QUICK_RETRIES = {
    "PREFECT_TASKS_DEFAULT_RETRY_DELAY_SECONDS": "2",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
}


def create_remote_workspace(base, scenes, dvc_remote="../store"):
    """Its git remote is a sibling with a relative path, so `base` can be copied."""
    workspace = Workspace(base / "fires")
    run_firemlops_json("init", workspace.root, "--preset", "demo")
    change_params(workspace, TINY_SETTINGS)
    commit_all(workspace, "Shrink")
    run_firemlops_json("-C", workspace.root, "prefetch", env=dict(os.environ))
    draw_scenes(base / "frames", "camera", range(900, 912), dusk_fraction=0.5)
    run_firemlops_json("-C", workspace.root, "import", scenes, "--keep-splits")
    run_firemlops_json("-C", workspace.root, "import", base / "frames", "--unlabelled")
    result = run_script(
        "dvc", "remote", "add", "--default", "store", dvc_remote, cwd=workspace.root
    )
    assert result.returncode == 0, result.stderr
    commit_all(workspace, "Import")
    run_git(workspace, "init", "--bare", "../origin.git")
    run_git(workspace, "remote", "add", "origin", "../origin.git")
    run_git(workspace, "push", "origin", "HEAD")
    return workspace


def find_descendants(pattern, parent):
    return [p for p in parent.children(recursive=True) if re.search(pattern, get_command_line(p))]


def get_command_line(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


def query_rows(database, query):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute(query).fetchall()


def capture_output_text(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout
