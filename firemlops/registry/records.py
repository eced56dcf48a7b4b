"""The registry's records in the git repository, under `champions/<registry.name>/`.

Every file is written once under a unique name, so a merge of two clones cannot conflict.
Models are identified by `onnx_sha256`, since two embedded stores may number them differently.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from uuid import uuid4

from firemlops.core.files import compute_json_digest, write_json
from firemlops.errors import UserError
from firemlops.registry.versions import DECISION_TAG, get_decision_sort_key, parse_decision
from firemlops.workspace import Workspace
from firemlops.workspace.git import RECORDS_DIRECTORY, get_tracking_ref, list_git_paths, run_git

FORMAT = 1
_WORKSPACE_FILE = f"{RECORDS_DIRECTORY}/workspace.json"
_PATTERNS = ("moves/*.json", "versions/*.json", "models/*.dvc")
_DIGEST_LENGTH = 16


@dataclass(frozen=True)
class AliasChangeRecord:
    parent: str | None  # the `id` of the preceding record
    move: dict[str, Any]  # the fields of `AliasChange`, with the writing clone's version numbers
    version_sha256: str | None
    previous_sha256: str | None

    @property
    def id(self) -> str:
        fields = [self.move[key] for key in ("action", "time", "user", "reason")]
        return compute_json_digest([self.parent, self.version_sha256, fields])[:_DIGEST_LENGTH]

    @property
    def path(self) -> str:
        return f"moves/{self.id}.json"


@dataclass(frozen=True)
class VersionRecord:
    number: int
    onnx_sha256: str
    tags: dict[str, str]

    @property
    def path(self) -> str:
        digest = compute_json_digest(json.loads(self.tags.get(DECISION_TAG, "{}")))[:8]
        return f"versions/{self.onnx_sha256[:_DIGEST_LENGTH]}-{digest}.json"


class RecordStore:
    """The working tree's records, with those of the remote branch as of the last fetch."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._prefix = f"{RECORDS_DIRECTORY}/{workspace.params.registry.name}"
        self.directory = workspace.root / self._prefix
        ref = get_tracking_ref(workspace, workspace.params.night.git_remote)
        arguments = ("ls-tree", "-r", "--name-only", ref or "", "--", self._prefix)
        paths = list_git_paths(workspace, *arguments, check=False) if ref else []
        self.published = [path.removeprefix(f"{self._prefix}/") for path in paths]
        # The git revision that holds each file; None for the working tree.
        self.revisions: dict[str, str | None] = dict.fromkeys(self.published, ref)
        self.revisions |= dict.fromkeys(list_local_records(workspace))

    def read_alias_changes(self) -> dict[str, AliasChangeRecord]:
        records = self._read_records("moves/*.json", AliasChangeRecord)
        return {record.id: record for record in records}

    def read_versions(self) -> dict[str, VersionRecord]:
        """Return the record with the latest gate decision for each `onnx_sha256`."""
        records = self._read_records("versions/*.json", VersionRecord)
        records.sort(key=lambda record: get_decision_sort_key(parse_decision(record.tags)))
        return {record.onnx_sha256: record for record in records}

    def get_bundle_prefix(self, onnx_sha256: str, artifact_path: str = "") -> str:
        suffix = artifact_path and f"{artifact_path.replace('/', '')}-"
        return f"models/{onnx_sha256[:_DIGEST_LENGTH]}-{suffix}"

    def list_bundles(self, onnx_sha256: str, artifact_path: str = "") -> list[str]:
        """List the DVC-tracked directories with that model's files, relative to `directory`."""
        pointers = self._match_paths(f"{self.get_bundle_prefix(onnx_sha256, artifact_path)}*.dvc")
        return [pointer.removesuffix(".dvc") for pointer in pointers]

    def list_unpublished_pointers(self) -> list[str]:
        """List the .dvc files that the remote branch lacks, relative to the workspace root."""
        pointers = self._match_paths("models/*.dvc")
        return [f"{self._prefix}/{path}" for path in pointers if path not in self.published]

    def add_record(self, record: AliasChangeRecord | VersionRecord) -> None:
        if record.path in self.revisions:
            return
        if not (file := self._workspace.root / _WORKSPACE_FILE).exists():
            write_json(file, {"format": FORMAT, "id": get_workspace_id(self._workspace)})
        write_json(self.directory / record.path, {"format": FORMAT, **asdict(record)})
        self.revisions[record.path] = None

    def _match_paths(self, pattern: str) -> list[str]:
        return sorted(path for path in self.revisions if PurePosixPath(path).full_match(pattern))

    def _read_records[T](self, pattern: str, record_type: type[T]) -> list[T]:
        records = []
        for path in self._match_paths(pattern):
            file, revision = self.directory / path, self.revisions[path]
            blob = f"{revision}:{self._prefix}/{path}"
            content = run_git(self._workspace, "show", blob) if revision else file.read_bytes()
            try:
                records.append(record_type(**_parse_document(file, content)))
            except TypeError as error:
                raise UserError(f"{file} is not a valid record: {error}") from None
        return records


def list_local_records(workspace: Workspace) -> list[str]:
    """List the working tree's records, relative to their directory, with no git call."""
    root = workspace.root / RECORDS_DIRECTORY / workspace.params.registry.name
    return [str(file.relative_to(root)) for pattern in _PATTERNS for file in root.glob(pattern)]


def get_workspace_id(workspace: Workspace) -> str:
    """Return the ID that all clones share: the root commit, stored so that it survives a rebase."""
    if (file := workspace.root / _WORKSPACE_FILE).exists():
        return str(_parse_document(file, file.read_bytes())["id"])
    arguments = ("rev-list", "--max-parents=0", "--first-parent", "HEAD")
    return run_git(workspace, *arguments, check=False) or uuid4().hex


def _parse_document(file: Path, content: str | bytes) -> dict[str, Any]:
    try:
        document = dict(json.loads(content))
    except (ValueError, TypeError) as error:
        raise UserError(f"{file} is not a JSON object ({error}). Restore it with git") from None
    if (actual := document.pop("format", None)) != FORMAT:
        raise UserError(
            f"{file} has format {actual}, not {FORMAT}: it is from a later release of firemlops"
        )
    return document
