"""The metadata of one registered model in MLflow: its versions, their runs and the alias."""

import json
from collections.abc import Callable, Mapping

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from firemlops.errors import UserError
from firemlops.registry import embedded, versions
from firemlops.registry.lock import RegistryLock
from firemlops.registry.versions import DECISION_TAG, FORMAT_TAG, HASH_TAG, GateDecision, Version
from firemlops.training.settings import CHAMPION
from firemlops.workspace import Workspace

_LAST_NUMBER_TAG = "firemlops_last_number"  # MLflow does not list deleted versions


class RegistryMetadata:
    def __init__(self, workspace: Workspace, name: str, uri: str) -> None:
        self.workspace, self.name, self.uri = workspace, name, uri
        self.is_embedded = uri == embedded.get_tracking_uri(workspace)
        self.client = MlflowClient(uri, uri)
        # Separate from the workspace's writer lock, which a nightly run holds while it trains.
        lock = RegistryLock(self.client, name)
        self.lock_alias, self.verify_lock = lock.hold, lock.verify

    def list_warnings(self) -> list[str]:
        if self.name == (configured_name := self.workspace.params.registry.name):
            return []
        return [
            f"another workspace owns the registered model {configured_name} (registry.name) on "
            f"this MLflow server, so this workspace's champion is models:/{self.name}@{CHAMPION}"
        ]

    def ensure_experiment(self) -> str:
        """Create or restore the model's experiment, and return its ID."""
        with create_setup_lock(self.workspace):
            if experiment := self.client.get_experiment_by_name(self.name):
                if experiment.lifecycle_stage != "active":
                    self.client.restore_experiment(experiment.experiment_id)
                return str(experiment.experiment_id)
            location = embedded.get_artifact_root(self.workspace) if self.is_embedded else None
            return self.client.create_experiment(self.name, location)

    def get_registered_model(self, name: str | None = None) -> RegisteredModel | None:
        return _get_if_exists(self.client.get_registered_model, name or self.name)

    def get_model_tags(self) -> dict[str, str]:
        return model.tags if (model := self.get_registered_model()) else {}

    def get_run(self, run_id: str) -> Run | None:
        return _get_if_exists(self.client.get_run, run_id)

    def get_last_number(self) -> int:
        """Return the highest version number used, including deleted versions."""
        latest = self.get_latest_version()
        stored_number = int(self.get_model_tags().get(_LAST_NUMBER_TAG, 0))
        return max(stored_number, latest.number if latest else 0)

    def set_last_number(self, number: int) -> None:
        self.client.set_registered_model_tag(self.name, _LAST_NUMBER_TAG, str(number))

    def skip_numbers_below(self, number: int, source: str, model_id: str, run_id: str) -> None:
        """Make `number` the next version number. MLflow never reuses that of a deleted version."""
        last_number = self.get_last_number()
        while last_number < number - 1:
            created = self.client.create_model_version(self.name, source, run_id, model_id=model_id)
            self.set_last_number(last_number := int(created.version))
            self.client.delete_model_version(self.name, created.version)

    def get_champion(self) -> Version | None:
        """Read the alias from the registered model, since search results may omit aliases."""
        number = model.aliases.get(CHAMPION) if (model := self.get_registered_model()) else None
        return self.get_version(int(number)) if number else None

    def get_version(self, number: int) -> Version:
        return _parse_version(self.client.get_model_version(self.name, str(number)))

    def list_versions(self, max_count: int = 10_000, condition: str = "") -> list[Version]:
        """List the versions that firemlops registered, newest first."""
        query = f"name = '{self.name}' and {versions.FORMAT_FILTER}{condition}"
        results = self.client.search_model_versions(query, max_count, ["version_number DESC"])
        return list(map(_parse_version, results))

    def get_latest_version(self) -> Version | None:
        return next(iter(self.list_versions(1)), None)

    def find_version(self, onnx_sha256: str) -> Version | None:
        return next(iter(self.list_versions(1, f" and tags.{HASH_TAG} = '{onnx_sha256}'")), None)

    def set_version_tag(self, version: Version, key: str, value: str) -> None:
        self.client.set_model_version_tag(self.name, str(version.number), key, value)

    def get_model_uri(self, version: Version) -> str:
        return self.client.get_model_version_download_uri(self.name, str(version.number))

    def store_decision(self, version: Version, decision: GateDecision) -> None:
        self.set_version_tag(version, DECISION_TAG, json.dumps(decision.model_dump()))
        self.client.set_tag(version.run_id, "decision", decision.decision)

    def create_finished_run(self, version_tags: Mapping[str, str]) -> str:
        tags = {key: value for key, value in version_tags.items() if key != DECISION_TAG}
        run_id = self.client.create_run(self.ensure_experiment(), tags=tags).info.run_id
        self.client.set_terminated(run_id)
        return run_id


def create_setup_lock(workspace: Workspace) -> FileLock:
    """Serialize the creation of the schema and the experiment among this machine's processes."""
    return FileLock(embedded.get_database_path(workspace).with_suffix(".lock"))


def _get_if_exists[T](getter: Callable[[str], T], key: str) -> T | None:
    try:
        return getter(key)
    except MlflowException as error:
        # Any other failure must not be reported as "there is no champion".
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


def _parse_version(stored: ModelVersion) -> Version:
    tags, supported = dict(stored.tags), (versions.UNRECORDED_FORMAT, versions.TAG_FORMAT)
    if tags.get(FORMAT_TAG) not in supported:
        raise UserError(
            f"version {stored.version} of {stored.name} has {FORMAT_TAG}={tags.get(FORMAT_TAG)}, "
            f"but this release reads {' and '.join(supported)}. Use the release that registered it"
        )
    run_id, decision = tags.get(versions.RUN_TAG, stored.run_id), versions.parse_decision(tags)
    return Version(int(stored.version), str(run_id), tags[HASH_TAG], decision, tags)
