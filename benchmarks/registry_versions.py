"""Time of the registry's commands in a copy of a workspace that has many promoted versions.

Each added version repeats the champion's run and file, so the result serves only for timing.
"""

import shutil
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from benchmarks.commands import FIREMLOPS, print_measurement
from firemlops.registry.history import set_champion
from firemlops.registry.store import open_registry
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.catalog import load_catalog


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("workspace", type=Path, help="with a champion, and no remote")
    parser.add_argument("--versions", type=int, default=200, help="how many to add")


def run_benchmark(options: Namespace) -> None:
    with tempfile.TemporaryDirectory() as directory:
        root = shutil.copytree(options.workspace, Path(directory, "copy"), symlinks=True)
        with open_registry(workspace := Workspace(root)) as registry:
            client, name = registry.client, registry.name
            champion = client.get_model_version_by_alias(name, "champion")
            source = client.get_model_version_download_uri(name, champion.version)
            for _ in range(options.versions):
                added = client.create_model_version(name, source, champion.run_id, champion.tags)
                with registry.lock_alias():
                    set_champion(registry, "night", int(added.version), None, None)
        image = str(root / load_catalog(workspace)[0].path)
        commands = (["status"], ["status"], ["detect", image], ["history"], ["rollback"])
        for command in (*commands, ["promote", str(added.version)], ["doctor"]):
            print_measurement(command[0], FIREMLOPS, "-C", root, *command)
