"""The registry check of `firemlops doctor`."""

from firemlops.registry.status_cache import has_registry
from firemlops.workspace import Workspace


def check_registry(workspace: Workspace) -> str | None:
    """Describe the champion, or return None if there is none. Raise UserError on a failure."""
    if not has_registry(workspace):
        return None
    from firemlops.inference.detector import Detector
    from firemlops.registry import history
    from firemlops.registry.store import open_registry

    with open_registry(workspace) as registry:
        history.list_alias_changes(registry)  # the gate and `rollback` fail if it cannot be read
        if not (champion := registry.get_champion()):
            return None
        Detector(registry.fetch_onnx(champion))
        notes = [f"the champion, version {champion.number}, loads", *registry.list_warnings()]
        run = registry.get_run(champion.run_id)
        if not run or run.info.lifecycle_stage != "active":
            notes.append("its MLflow run was deleted, and the next gate evaluation restores it")
        return "; ".join(notes)
