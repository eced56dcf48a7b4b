"""Trains and scores models outside a workspace, with neither DVC nor MLflow."""

import shutil
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from firemlops.core.files import read_json, write_json
from firemlops.data.catalog.records import LABELLED_SPLITS, Record
from firemlops.data.importing.samples import ScanOptions
from firemlops.data.importing.scan import open_dataset
from firemlops.evaluation.matching import ImageResult
from firemlops.evaluation.metrics import score_slices, summarise_scores
from firemlops.evaluation.settings import EvaluateSettings
from firemlops.models import zoo
from firemlops.models.network import Network
from firemlops.stages.fit import get_role_settings
from firemlops.stages.trials import export_and_score
from firemlops.training.job import TrainingData
from firemlops.training.roles import train_role
from firemlops.training.settings import Role
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.import_plan import plan_import
from firemlops.workspace.scaffold import load_preset_params
from firemlops.workspace.settings import Params
from firemlops.workspace.templates import TEMPLATE_DIRECTORY


@dataclass(frozen=True)
class Experiment:
    data: TrainingData
    test: list[Record]
    output_directory: Path  # weights and scores that are already here are reused

    def train_network(
        self, name: str, params: Params, role: Role = "student", teacher: Network | None = None
    ) -> Network:
        weights_file = self.output_directory / f"{name}.pt"
        if not weights_file.exists():
            network, history = train_role(get_role_settings(params, role), self.data, teacher)
            write_json(self.output_directory / f"{name}.epochs.json", list(map(asdict, history)))
            zoo.save_network(network, weights_file)
        return zoo.load_network(weights_file)

    def read_last_epoch(self, name: str) -> dict[str, Any]:
        return read_json(self.output_directory / f"{name}.epochs.json")[-1]

    def get_onnx_path(self, name: str) -> Path:
        return self.output_directory / f"{name}.onnx"

    def score_network(self, name: str, network: Network, params: Params) -> dict[str, Any]:
        file, model = self.output_directory / f"{name}.scores.json", self.get_onnx_path(name)
        if not file.exists():
            write_json(file, export_and_score(network, self.data, self.test, params, model))
        return read_json(file)


def add_experiment_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="a labelled dataset with train, val and test")
    parser.add_argument("--out", type=Path, help="by default under outputs/; results are reused")


@contextmanager
def open_experiment(dataset: Path, output_directory: Path) -> Iterator[Experiment]:
    """Reads `dataset` in place, with the splits that `import --keep-splits` would give it."""
    output_directory.mkdir(parents=True, exist_ok=True)
    workspace = Workspace(output_directory.resolve())
    shutil.copyfile(TEMPLATE_DIRECTORY / "params.yaml", workspace.params_file)
    with open_dataset(dataset.resolve(), workspace.params.classes, ScanOptions()) as scan:
        added = plan_import(workspace, "bench", scan, keep_splits=True).added
        added.sort(key=lambda record: record.sha256)
        train, val, test = ([r for r in added if r.split == split] for split in LABELLED_SPLITS)
        yield Experiment(TrainingData(Path(), train, val), test, output_directory)


def load_ember_params() -> Params:
    """For a benchmark that trains many students: ember converges in half of spark's epochs."""
    return load_preset_params("cpu").with_overrides(student={"model": "ember", "epochs": 12})


def score_results(results: Sequence[ImageResult], thresholds: dict[str, float]) -> dict[str, Any]:
    return summarise_scores(score_slices(results, thresholds, EvaluateSettings().small_area))
