"""The files of registered versions: verified downloads, restoration from DVC, and deletion."""

import tempfile
from pathlib import Path

from mlflow.artifacts import download_artifacts, list_artifacts

from firemlops.core.files import compute_file_sha256
from firemlops.errors import UserError
from firemlops.registry.bundles import import_bundles
from firemlops.registry.metadata import RegistryMetadata
from firemlops.registry.mlflow_internals import delete_artifacts
from firemlops.registry.records import RecordStore
from firemlops.registry.versions import HASH_TAG, PENDING_TAG, RUN_TAG, Version
from firemlops.training.settings import Role

TRAINING_HASHES_FILE = "trained_on.txt"


class Registry(RegistryMetadata):
    def get_onnx_path(self, version: Version) -> Path:
        """Return a local copy whose SHA-256 is that of the evaluated file."""
        cache_path = self._get_cache_path(version)
        is_intact = cache_path.is_file() and compute_file_sha256(cache_path) == version.onnx_sha256
        return cache_path if is_intact else self.fetch_onnx(version)

    def fetch_onnx(self, version: Version) -> Path:
        """Like `get_onnx_path`, but always download, which verifies the registry's own file."""
        cache_path = self._get_cache_path(version)
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        self.restore_files(version)
        uri = f"{self.get_model_uri(version)}/model.onnx"
        with tempfile.TemporaryDirectory(dir=cache_path.parent) as temporary_directory:
            file = Path(download_artifacts(uri, None, None, temporary_directory, self.uri))
            if (actual := compute_file_sha256(file)) != version.onnx_sha256:
                raise UserError(
                    f"{uri} is not the file that was evaluated: its SHA-256 is {actual}, and "
                    f"version {version.number}'s tag {HASH_TAG} is {version.onnx_sha256}"
                )
            return file.replace(cache_path)

    def restore_files(self, version: Version) -> None:
        """Copy the files of `version` from DVC, if they are pending or MLflow has lost them."""
        if not (version := self.get_version(version.number)).is_pending:
            files = list_artifacts(self.get_model_uri(version), tracking_uri=self.uri)
            has_model = any(Path(file.path).name == "model.onnx" for file in files)
            if has_model or not self._mark_pending(version):
                return
        with self.lock_alias():
            if (version := self.restore_run(version)).is_pending:
                import_bundles(self, version)
                self.client.delete_model_version_tag(self.name, str(version.number), PENDING_TAG)

    def restore_run(self, version: Version) -> Version:
        """Restore the deleted run of `version`, or replace a run that `mlflow gc` has removed."""
        version = self.get_version(version.number)
        if not (run := self.get_run(version.run_id)):
            self._mark_pending(version)
            self.set_version_tag(version, RUN_TAG, self.create_finished_run(version.portable_tags))
            return self.get_version(version.number)
        if run.info.lifecycle_stage != "active":
            self.ensure_experiment()
            self.client.restore_run(version.run_id)
        return version

    def read_weights(self, version: Version, role: Role) -> bytes | None:
        return self._read_artifact(version, self.workspace.get_weights_path(role).name)

    def read_training_hashes(self, version: Version) -> set[str] | None:
        """Return the SHA-256 of each training image, or None if `version` has no such list."""
        content = self._read_artifact(version, TRAINING_HASHES_FILE)
        return None if content is None else set(content.decode().split())

    def read_run_artifact(self, run_id: str, name: str) -> bytes | None:
        files = self.client.list_artifacts(run_id) if self.get_run(run_id) else []
        if all(file.path != name for file in files):
            return None
        with tempfile.TemporaryDirectory(prefix="firemlops-") as directory:
            return Path(self.client.download_artifacts(run_id, name, directory)).read_bytes()

    def choose_artifact_path(self, version: Version) -> str:
        """Return the next `gate/N`. The last decision's files may be in another clone only."""
        paths = [file.path for file in self.client.list_artifacts(version.run_id, "gate")]
        if decision := self.get_version(version.number).gate_decision:
            paths.append(decision.artifact_path)
        numbers = [int(name) for path in paths if (name := Path(path).name).isdecimal()]
        return f"gate/{max(numbers, default=0) + 1}"

    def delete_version(self, version: Version) -> None:
        """Delete the version's entry last, so that an interrupted deletion is repeated."""
        delete_artifacts(self.get_model_uri(version), self.uri)
        self.delete_run(version.run_id)
        self._get_cache_path(version).unlink(missing_ok=True)
        self.client.delete_model_version(self.name, str(version.number))

    def delete_run(self, run_id: str) -> None:
        """Delete the run with its logged models and their artifacts, which MLflow would keep."""
        if not (run := self.get_run(run_id)):
            return
        delete_artifacts(run.info.artifact_uri, self.uri)
        query = f"source_run_id = '{run_id}'"
        for model in self.client.search_logged_models([run.info.experiment_id], query):
            delete_artifacts(model.artifact_location, self.uri)
            self.client.delete_logged_model(model.model_id)
        if run.info.lifecycle_stage == "active":
            self.client.delete_run(run_id)

    def _read_artifact(self, version: Version, name: str) -> bytes | None:
        if (version := self.restore_run(version)).is_pending:
            self.restore_files(version)
        return self.read_run_artifact(version.run_id, name)

    def _mark_pending(self, version: Version) -> bool:
        """Return False, and set no tag, if the repository has no bundle for `version`."""
        if has_bundle := bool(RecordStore(self.workspace).list_bundles(version.onnx_sha256)):
            self.set_version_tag(version, PENDING_TAG, "true")
        return has_bundle

    def _get_cache_path(self, version: Version) -> Path:
        return self.workspace.state / "models" / f"{version.onnx_sha256[:20]}.onnx"
