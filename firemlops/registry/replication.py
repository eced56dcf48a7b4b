"""Synchronizes the MLflow registry with the repository's records, in both directions."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import datetime

from mlflow.exceptions import MlflowException

from firemlops.errors import UserError
from firemlops.registry import history
from firemlops.registry.artifacts import Registry
from firemlops.registry.bundles import export_bundle
from firemlops.registry.history import AliasChange
from firemlops.registry.ownership import ensure_registered_model
from firemlops.registry.records import AliasChangeRecord, RecordStore, VersionRecord
from firemlops.registry.versions import (
    FORMAT_TAG,
    PENDING_TAG,
    UNRECORDED_FORMAT,
    Version,
    get_decision_sort_key,
    is_waiting,
    parse_decision,
)
from firemlops.workspace.git import has_unrecorded_night_commits

# Set while the history is being replaced, so that an interrupted import is repeated.
_IMPORTING_TAG = "firemlops_importing"
Chain = list[AliasChangeRecord]  # oldest first, each the `parent` of the next


def export_records(registry: Registry) -> None:
    """Record the champions and waiting versions with their files, and the latest decision."""
    records = RecordStore(registry.workspace)
    with registry.lock_alias():
        import_records(registry)
        changes, versions = history.store_inferred_changes(registry), registry.list_versions()
    champion_numbers = history.collect_champion_numbers(changes)
    for version in versions:
        number, sha256 = version.number, version.onnx_sha256
        needs_files = number in champion_numbers or is_waiting(version.gate_decision)
        if needs_files and not version.is_pending:
            paths = [c.evidence for c in changes if c.version == number and c.evidence]
            _export_files(registry, records, version, paths)
        if needs_files or version is versions[0] or records.list_bundles(sha256):
            records.add_record(VersionRecord(number, sha256, version.portable_tags))
    # Last, so that no alias change refers to a version without a record.
    for record in _build_local_chain(changes, versions, records.read_alias_changes()):
        records.add_record(record)


def import_records(registry: Registry) -> None:
    """Apply the records of other clones. Nothing is written to a registry that is up to date."""
    records = RecordStore(registry.workspace)
    if not records.revisions or _ImportPlan(registry, records).is_empty:
        return
    with registry.lock_alias():
        _ImportPlan(registry, records).apply_changes()
    # For `models:/NAME@champion`. A command that needs the files reports a failure itself.
    with suppress(UserError):
        if champion := registry.get_champion():
            registry.restore_files(champion)


def list_superseded_changes(registry: Registry) -> list[AliasChange]:
    """List the recorded changes that lost to a concurrent change in another clone."""
    recorded = RecordStore(registry.workspace).read_alias_changes()
    changes, versions = history.list_alias_changes(registry), registry.list_versions()
    kept_ids = {record.id for record in _build_local_chain(changes, versions, recorded)}
    superseded = [AliasChange(**recorded[key].move) for key in sorted(recorded.keys() - kept_ids)]
    return sorted(superseded, key=lambda change: change.time or "")


def is_history_missing(registry: Registry) -> bool:
    """Whether git has nightly runs of a release that wrote no records, from another registry."""
    records = RecordStore(registry.workspace)
    formats = {version.tags[FORMAT_TAG] for version in registry.list_versions()}
    formats |= {record.tags[FORMAT_TAG] for record in records.read_versions().values()}
    return (
        UNRECORDED_FORMAT not in formats
        and not history.list_alias_changes(registry)
        and set(records.directory.parent.glob("*/")) <= {records.directory}  # else it was renamed
        and has_unrecorded_night_commits(registry.workspace)
    )


class _ImportPlan:
    """The difference between the records and the registry."""

    def __init__(self, registry: Registry, records: RecordStore) -> None:
        self._registry, self._records = registry, records
        recorded, self._version_records = records.read_alias_changes(), records.read_versions()
        was_interrupted = _IMPORTING_TAG in registry.get_model_tags()
        versions = registry.list_versions()
        self._numbers = {version.onnx_sha256: version.number for version in reversed(versions)}
        local_changes = [] if was_interrupted else history.list_alias_changes(registry)
        self._local_chain = _build_local_chain(local_changes, versions, recorded)
        chain = select_chain(recorded | {record.id: record for record in self._local_chain})
        is_current = [r.id for r in chain] == [r.id for r in self._local_chain]
        self._chain = [] if is_current else chain
        last_number = registry.get_last_number()
        required = {sha256 for r in self._chain for sha256 in (r.version_sha256, r.previous_sha256)}
        required |= {
            sha256
            for sha256, record in self._version_records.items()
            if record.number > last_number and is_waiting(parse_decision(record.tags))
        }
        self._missing_hashes = {sha256 for sha256 in required if sha256} - self._numbers.keys()
        self._newer_decisions = [
            (version, decision)
            for version in versions
            if (record := self._version_records.get(version.onnx_sha256))
            and (decision := parse_decision(record.tags))
            and get_decision_sort_key(decision) > get_decision_sort_key(version.gate_decision)
        ]
        self.is_empty = not (self._chain or self._missing_hashes or self._newer_decisions)

    def apply_changes(self) -> None:
        """The caller holds the alias lock."""
        registry = self._registry
        if unrecorded := self._missing_hashes - self._version_records.keys():
            raise UserError(
                f"{self._records.directory}/versions has no record of the champion with "
                f"onnx_sha256 {min(unrecorded)}. Restore it with git"
            )
        ensure_registered_model(registry)
        if self._chain:
            for change_record in self._local_chain:  # `history` lists the superseded changes
                self._records.add_record(change_record)
            registry.client.set_registered_model_tag(registry.name, _IMPORTING_TAG, "true")
        missing = [self._version_records[sha256] for sha256 in self._missing_hashes]
        for record in sorted(missing, key=lambda record: record.number):
            self._numbers[record.onnx_sha256] = _create_pending_version(registry, record)
        for version, decision in self._newer_decisions:
            registry.store_decision(registry.restore_run(version), decision)
        if self._chain:
            history.replace_alias_changes(registry, list(map(self._renumber_change, self._chain)))
            registry.client.delete_registered_model_tag(registry.name, _IMPORTING_TAG)

    def _renumber_change(self, record: AliasChangeRecord) -> AliasChange:
        version = self._numbers.get(record.version_sha256 or "", record.move["version"])
        previous = self._numbers.get(record.previous_sha256 or "", record.move["previous"])
        return replace(AliasChange(**record.move), version=version, previous=previous)


def _export_files(
    registry: Registry, records: RecordStore, version: Version, artifact_paths: Sequence[str]
) -> None:
    if not records.list_bundles(version.onnx_sha256):
        try:
            registry.fetch_onnx(version)
        except UserError, MlflowException, OSError:
            return  # a lost or corrupt model must not block the other records
    for path in artifact_paths or [""]:
        if not records.list_bundles(version.onnx_sha256, path):
            export_bundle(registry, records, registry.restore_run(version), path)


def _build_local_chain(
    changes: list[AliasChange], versions: list[Version], recorded: Mapping[str, AliasChangeRecord]
) -> Chain:
    hashes: dict[int | None, str] = {version.number: version.onnx_sha256 for version in versions}
    chain: Chain = []
    for change in changes:
        parent, sha256 = chain[-1].id if chain else None, hashes.get(change.version)
        record = AliasChangeRecord(parent, asdict(change), sha256, hashes.get(change.previous))
        if change.version and not sha256:  # the version was deleted, so only a record has its hash
            records_by_id = {replace(r, version_sha256=None).id: r for r in recorded.values()}
            record = records_by_id.get(record.id, record)
        chain.append(record)
    return chain


def select_chain(records: Mapping[str, AliasChangeRecord]) -> Chain:
    """Select the history that every clone keeps after concurrent alias changes."""
    chains = []
    for leaf in sorted(records.keys() - {record.parent for record in records.values()}):
        chain = [records[leaf]]
        while parent := chain[-1].parent:
            if parent not in records:
                raise UserError(f"the record moves/{parent}.json is missing. Restore it with git")
            chain.append(records[parent])
        chains.append(chain[::-1])
    return max(chains, key=_compute_priority, default=[])


def _compute_priority(chain: Chain) -> tuple[tuple[float, int], int, float]:
    """Prefer the latest manual change, then the longer chain, then the chain that ended first."""
    timestamp, latest_manual_change = 0.0, (0.0, -1)
    for index, record in enumerate(chain):
        if time := record.move["time"]:  # an `outside` change has none
            timestamp = datetime.fromisoformat(time).timestamp()
        if record.move["action"] != "night":
            latest_manual_change = max(latest_manual_change, (timestamp, index))
    return latest_manual_change, len(chain), -timestamp


def _create_pending_version(registry: Registry, record: VersionRecord) -> int:
    """Create a version without files. `Registry.restore_files` downloads them on demand."""
    client, run_id = registry.client, registry.create_finished_run(record.tags)
    model = client.create_logged_model(registry.ensure_experiment(), "detector", run_id)
    source, model_id = model.artifact_location, model.model_id
    client.finalize_logged_model(model_id, "READY")
    registry.skip_numbers_below(record.number, source, model_id, run_id)
    tags = record.tags | {PENDING_TAG: "true"}
    created = client.create_model_version(registry.name, source, run_id, tags, model_id=model_id)
    registry.set_last_number(int(created.version))
    return int(created.version)
