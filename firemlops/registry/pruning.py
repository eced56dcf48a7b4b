"""The retention policy: deletes the models of old candidates, and never an image or a verdict."""

from pathlib import Path

from ruamel.yaml import YAML

from firemlops.registry import history
from firemlops.registry.records import RecordStore
from firemlops.registry.store import Registry
from firemlops.registry.versions import Version, is_waiting
from firemlops.training.settings import ROLES
from firemlops.workspace.versioning import open_dvc


def prune_versions(registry: Registry, candidate: Version) -> None:
    workspace = registry.workspace
    if not (keep_count := workspace.params.registry.keep_versions):
        return
    with registry.lock_alias():
        versions, model = registry.list_versions(), registry.get_registered_model()
        protected = {candidate.number, *map(int, model.aliases.values() if model else ())}
        protected |= history.collect_champion_numbers(history.list_alias_changes(registry))
        protected |= {version.number for version in versions if is_waiting(version.gate_decision)}
        if not (expired := [v for v in versions[keep_count:] if v.number not in protected]):
            return
        hashes = {version.number: _list_model_hashes(registry, version) for version in versions}
        records = RecordStore(workspace)  # a bundle's pointer needs its files in the cache
        unbundled = [v for v in expired if not records.list_bundles(v.onnx_sha256)]
        expired_hashes = set().union(*(hashes.pop(version.number) for version in unbundled))
        with open_dvc(workspace, "gc") as repo:
            for md5 in expired_hashes.difference(*hashes.values()):
                Path(repo.cache.local.oid_to_path(md5)).unlink(missing_ok=True)
        for version in expired:
            workspace.get_report_path(version.number).unlink(missing_ok=True)
            registry.delete_version(version)


def _list_model_hashes(registry: Registry, version: Version) -> set[str]:
    lock = YAML(typ="safe").load(registry.read_run_artifact(version.run_id, "dvc.lock") or "{}")
    stages = [lock.get("stages", {}).get(name, {}) for name in (*ROLES, "export")]
    outputs = [output for stage in stages for output in stage.get("outs", ())]
    return {output["md5"] for output in outputs if output["path"].endswith((".pt", ".onnx"))}
