"""Copies a version's files between MLflow and DVC. One DVC-tracked directory is a bundle."""

import shutil
import tempfile
import time
from pathlib import Path
from uuid import uuid4

from mlflow.artifacts import download_artifacts
from mlflow.entities import Metric, Param
from mlflow.models import Model

from firemlops.core.files import read_json, write_atomically, write_json
from firemlops.errors import UserError
from firemlops.registry.metadata import RegistryMetadata
from firemlops.registry.mlflow_internals import upload_artifacts
from firemlops.registry.records import FORMAT, RecordStore
from firemlops.registry.versions import Version
from firemlops.workspace import Workspace, versioning


class MissingFilesError(UserError):
    """The repository records a version whose files are in neither DVC's cache nor its remote."""


def export_bundle(
    registry: RegistryMetadata, records: RecordStore, version: Version, artifact_path: str
) -> None:
    """Add a bundle: the first of `version` has all its files, a later one only `artifact_path`."""
    is_first = not records.list_bundles(version.onnx_sha256)
    prefix = records.get_bundle_prefix(version.onnx_sha256, artifact_path)
    directory = records.directory / f"{prefix}{uuid4().hex[:8]}"
    pointer = directory.with_suffix(".dvc")
    # Otherwise DVC adds a line for each bundle, and clones conflict on those lines. With the
    # pattern `/models/*/`, DVC treats `models` itself as ignored, and finds no pointer file.
    write_atomically(records.directory / ".gitignore", "/models/*-*/\n")
    try:
        (directory / "run").mkdir(parents=True)
        path = "" if is_first else artifact_path
        registry.client.download_artifacts(version.run_id, path, str(directory / "run"))
        if is_first:
            uri = f"{registry.get_model_uri(version)}/"  # the slash selects the directory's content
            download_artifacts(uri, dst_path=str(directory / "model"), tracking_uri=registry.uri)
            run_data = registry.client.get_run(version.run_id).data
            metrics = {key: repr(value) for key, value in run_data.metrics.items()}  # may be NaN
            document = {"format": FORMAT, "params": run_data.params, "metrics": metrics}
            write_json(directory / "run.json", document)
        versioning.track_directory(registry.workspace, directory)
    except BaseException:
        pointer.unlink(missing_ok=True)
        shutil.rmtree(directory)
        raise
    records.revisions[str(pointer.relative_to(records.directory))] = None


def import_bundles(registry: RegistryMetadata, version: Version) -> None:
    """Write the files of `version` to its MLflow run, which must be active, and to its model."""
    client = registry.client
    with tempfile.TemporaryDirectory(prefix="firemlops-") as temporary_directory:
        _download_bundles(registry.workspace, version, directory := Path(temporary_directory))
        document, milliseconds = read_json(directory / "run.json"), round(1000 * time.time())
        logged_metrics = client.get_run(version.run_id).data.metrics
        metrics = [
            Metric(key, float(value), milliseconds, 0)
            for key, value in document["metrics"].items()
            if key not in logged_metrics
        ]
        client.log_batch(version.run_id, metrics, [Param(*p) for p in document["params"].items()])
        if (directory / "run").exists():
            client.log_artifacts(version.run_id, str(directory / "run"))
        model, model_uri = Model.load(str(directory / "model")), registry.get_model_uri(version)
        model.run_id, model.artifact_path = version.run_id, model_uri
        model.model_id = client.get_model_version(registry.name, str(version.number)).model_id
        model.save(directory / "model" / "MLmodel")
        upload_artifacts(directory / "model", model_uri, registry.uri)


def _download_bundles(workspace: Workspace, version: Version, output_directory: Path) -> None:
    """Read each file from the working tree, DVC's cache or the DVC remote, in that order."""
    from dvc.api import DVCFileSystem
    from dvc_data.index import DataIndexDirError

    records = RecordStore(workspace)
    message = (
        f"the files of version {version.number} ({records.directory}/"
        f"{records.get_bundle_prefix(version.onnx_sha256)}*) are in neither DVC's cache nor its "
        "remote. Run `dvc push` in the workspace that promoted it, and check the DVC remote here"
    )
    for bundle in records.list_bundles(version.onnx_sha256):
        path = f"/{(records.directory / bundle).relative_to(workspace.root)}"
        with versioning.open_dvc(workspace, f"pull {bundle}", uses_remote=True):
            files = DVCFileSystem(str(workspace.root), rev=records.revisions[f"{bundle}.dvc"])
            try:
                for name in files.find(path):
                    file = output_directory / Path(name).relative_to(path)
                    write_atomically(file, files.read_bytes(name))
            except (FileNotFoundError, DataIndexDirError) as error:
                cause = error.__cause__ if isinstance(error, DataIndexDirError) else error
                if cause and not isinstance(cause, FileNotFoundError):
                    raise cause from None  # the remote is unreachable
                raise MissingFilesError(message) from None
            finally:
                files.close()
    if not (output_directory / "model" / "model.onnx").exists():
        raise MissingFilesError(message)
