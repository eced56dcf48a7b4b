"""The paths, settings and writer lock of a workspace."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from firemlops.core.files import read_json
from firemlops.errors import UserError
from firemlops.training.settings import CHAMPION, Role
from firemlops.workspace.settings import Params, load_params


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def find_containing(cls, directory: Path) -> Workspace:
        if not directory.is_dir():
            raise UserError(f"{directory}: no such directory")
        directory = directory.resolve()
        for root in (directory, *directory.parents):
            if (root / "params.yaml").is_file() and (root / ".dvc").is_dir():
                return cls(root)
        raise UserError(f"{directory} is not a workspace. Make one with `firemlops init DIR`")

    @cached_property
    def params(self) -> Params:
        """Read on first use, so that one command never mixes two versions of params.yaml."""
        return load_params(self.params_file)

    def reload_params(self) -> None:
        """Make the next use of `params` read the file again."""
        vars(self).pop("params", None)

    def with_params(self, params: Params) -> Workspace:
        """Return a copy whose `params` are these, whatever params.yaml holds."""
        vars(workspace := Workspace(self.root))["params"] = params
        return workspace

    def has_params_file_changed(self) -> bool:
        try:
            return load_params(self.params_file) != self.params
        except UserError:
            return True

    @property
    def params_file(self) -> Path:
        return self.root / "params.yaml"

    # Versioned by DVC.

    @property
    def sources(self) -> Path:
        return self.root / "data" / "sources"

    @property
    def verdicts(self) -> Path:
        return self.root / "data" / "verdicts"

    @property
    def staging(self) -> Path:
        """Beside the sources, so that a rename is atomic. Git and DVC ignore `*.partial`."""
        return self.sources / ".staging.partial"

    @property
    def start_directory(self) -> Path:
        return self.root / "start"

    def get_champion_weights_path(self, role: Role) -> Path:
        return self.start_directory / ("champion.pt" if role == "student" else "teacher.pt")

    @property
    def start_metadata_path(self) -> Path:
        return self.start_directory / "start.json"

    def read_start_metadata(self) -> dict[str, Any]:
        return read_json(self.start_metadata_path) if self.start_metadata_path.exists() else {}

    def find_start_weights(self, params: Params, role: Role) -> Path | None:
        """Return the file that `ROLE.start` names. The champion's weights may not exist yet."""
        if (start := params.get_model_settings(role).start) != CHAMPION:
            return self.root / start if start else None
        directory = self.start_directory
        if directory.with_suffix(".dvc").exists() and not directory.exists():
            raise UserError(f"{directory} is tracked by DVC but is not here. Run `dvc pull`")
        return file if (file := self.get_champion_weights_path(role)).exists() else None

    # Written by the stages. dvc.yaml names the same paths.

    @property
    def outputs(self) -> Path:
        return self.root / "outputs"

    def get_fingerprint_path(self, stage: str) -> Path:
        return self.outputs / "code" / f"{stage}.json"

    def read_stage_params(self, stage: str) -> Params:
        """Return the settings in the stage's fingerprint, with defaults for all others."""
        return Params.model_validate(read_json(self.get_fingerprint_path(stage))["settings"])

    def get_split_path(self, split: str) -> Path:
        return self.outputs / "dataset" / f"{split}.jsonl"

    def get_weights_path(self, role: str) -> Path:
        return self.outputs / f"{role}.pt"

    def get_curve_path(self, name: str) -> Path:
        return self.outputs / "curves" / f"{name}.csv"

    @property
    def data_docs(self) -> Path:
        return self.outputs / "validation.html"

    @property
    def onnx(self) -> Path:
        return self.outputs / "model.onnx"

    @property
    def metrics(self) -> Path:
        return self.root / "metrics.json"

    # Not versioned: the registry, the review database and Prefect's history.

    @property
    def state(self) -> Path:
        return self.root / ".firemlops"

    @property
    def logs(self) -> Path:
        return self.state / "logs"

    def get_checkpoint_path(self, role: Role) -> Path:
        return self.state / "checkpoints" / f"{role}.pt"

    def get_report_path(self, version: int) -> Path:
        return self.state / "reports" / f"{self.params.registry.name}-{version}.html"

    @property
    def inbox(self) -> Path:
        """Frames that `detect --collect` has saved, until they can be imported."""
        return self.state / "inbox"

    @contextmanager
    def acquire_writer_lock(self, timeout_seconds: float = 0) -> Iterator[None]:
        """Allow one writer at a time. The kernel releases the lock of a killed process."""
        owner_file = self.state / "writer.txt"
        try:
            lock = FileLock(self.state / "writer.lock").acquire(timeout=timeout_seconds)
        except Timeout:
            owner = owner_file.read_text() if owner_file.exists() else "another command"
            raise UserError(f"{self.root} is in use by {owner}; try again when it ends") from None
        with lock:
            command = " ".join([Path(sys.argv[0]).name, *sys.argv[1:]])
            owner_file.write_text(f"`{command}` (process {os.getpid()})", errors="replace")
            yield
