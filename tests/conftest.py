import shutil

import pytest
import toy
from hypothesis import settings

from firemlops.demo.synthetic_images import draw_scenes
from firemlops.registry.promotion import gate_candidate
from firemlops.registry.store import open_registry
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.embeddings import get_embedding_network_file
from firemlops.workspace.scaffold import change_params, create_workspace

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _embedding_network():
    """Built here, since the commands under test run without this shell's download settings."""
    get_embedding_network_file()


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data") / "산불 scènes"
    for split, seeds in {"train": (0, 160), "val": (200, 240), "test": (300, 360)}.items():
        draw_scenes(directory, split, range(*seeds), dusk_fraction=0.3)
    return directory


@pytest.fixture(scope="session")
def _new_workspace(tmp_path_factory):
    return create_workspace(tmp_path_factory.mktemp("new"), "demo")


@pytest.fixture
def workspace(_new_workspace, tmp_path):
    return Workspace(shutil.copytree(_new_workspace.root, tmp_path / "workspace", symlinks=True))


@pytest.fixture(scope="session")
def _toy_workspace(tmp_path_factory):
    workspace = create_workspace(tmp_path_factory.mktemp("toy"), "cpu")
    # The toys run in a fraction of a millisecond, where a busy machine could blur 20%.
    change_params(workspace, {"evaluate": {"timed_frames": 30}, "gate": {"max_slowdown": 0.6}})
    toy.write_toy_dataset(workspace)
    with open_registry(workspace) as registry:
        assert (
            gate_candidate(registry, toy.register_toy_model(registry, toy.ToyDetector())).decision
            == "promoted"
        )
    return workspace


@pytest.fixture
def registry(_toy_workspace, tmp_path):
    """With the default gate, and a fair toy as version 1 and champion."""
    root = shutil.copytree(_toy_workspace.root, tmp_path / "toy", symlinks=True)
    with open_registry(Workspace(root)) as opened:
        yield opened
