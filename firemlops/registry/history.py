"""Sets the champion alias, and stores every change of it as a tag of the registered model."""

import getpass
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Literal

from firemlops.errors import UserError
from firemlops.registry.metadata import RegistryMetadata
from firemlops.training.settings import CHAMPION

MAX_REASON_LENGTH = 300  # an MLflow tag holds 5,000 characters, and JSON may escape one as 12
_TAG_PREFIX, _FORMAT = "firemlops_move_", 1
Action = Literal["night", "promote", "override", "rollback", "outside"]


@dataclass(frozen=True)
class AliasChange:
    action: Action  # `outside` is a change made directly in MLflow, and is inferred afterwards
    version: int | None
    previous: int | None
    time: str | None = None
    user: str | None = None
    reason: str | None = None
    evidence: str | None = None  # the gate decision's artifact path in the version's run


def get_utc_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def list_alias_changes(registry: RegistryMetadata) -> list[AliasChange]:
    """List the changes, oldest first. The last one's `version` is the current champion."""
    return _read_changes(registry)[0]


def collect_champion_numbers(changes: Sequence[AliasChange]) -> set[int]:
    return {number for change in changes for number in (change.version, change.previous) if number}


def find_rollback_target(changes: Sequence[AliasChange]) -> int | None:
    """Treat the champions as a stack that a rollback pops, so a second one goes further back."""
    stack = [changes[0].previous] if changes else []
    for change in changes:
        stack = stack[:-1] if change.action == "rollback" else [*stack, change.version]
    return stack[-2] if stack[1:] else None


def find_reverted_versions(changes: Sequence[AliasChange]) -> dict[int, AliasChange]:
    """Map each version that a user replaced with an older one, and not restored, to that change."""
    reverted: dict[int, AliasChange] = {}
    for change in changes:
        reverted.pop(change.version or 0, None)
        is_backward = change.action != "night" and (change.version or 0) < (change.previous or 0)
        if change.previous and (change.action == "rollback" or is_backward):
            reverted[change.previous] = change
    return reverted


def replace_alias_changes(registry: RegistryMetadata, changes: Sequence[AliasChange]) -> None:
    """Store `changes` as the whole history, and set the alias. The caller holds the alias lock."""
    tags = {k: v for k, v in registry.get_model_tags().items() if k.startswith(_TAG_PREFIX)}
    for index, change in enumerate(changes):
        key, value = _build_tag(index, change)
        if tags.pop(key, None) != value:
            registry.client.set_registered_model_tag(registry.name, key, value)
    for key in tags:
        registry.client.delete_registered_model_tag(registry.name, key)
    registry.verify_lock()
    if changes and (champion := changes[-1].version):
        registry.client.set_registered_model_alias(registry.name, CHAMPION, str(champion))
    else:
        registry.client.delete_registered_model_alias(registry.name, CHAMPION)


def store_inferred_changes(registry: RegistryMetadata) -> list[AliasChange]:
    """Store the changes that are only inferred, and return all. The caller holds the alias lock."""
    changes, stored_count = _read_changes(registry)
    for index in range(stored_count, len(changes)):
        registry.client.set_registered_model_tag(registry.name, *_build_tag(index, changes[index]))
    return changes


def set_champion(
    registry: RegistryMetadata, action: Action, version: int, reason: str | None, path: str | None
) -> AliasChange:
    """`path` is the gate decision's artifact path. The caller holds the alias lock."""
    client, changes = registry.client, store_inferred_changes(registry)
    previous, time = changes[-1].version if changes else None, get_utc_timestamp()
    change = AliasChange(action, version, previous, time, getpass.getuser(), reason, path)
    registry.verify_lock()
    # Write ahead, so that a killed process cannot leave an unrecorded change.
    client.set_registered_model_tag(registry.name, *_build_tag(len(changes), change, done=False))
    client.set_registered_model_alias(registry.name, CHAMPION, str(version))
    client.set_registered_model_tag(registry.name, *_build_tag(len(changes), change))
    return change


def _build_tag(index: int, change: AliasChange, done: bool = True) -> tuple[str, str]:
    document = {"format": _FORMAT, "done": done, **asdict(change)}
    return f"{_TAG_PREFIX}{index + 1:06}", json.dumps(document)


def _read_changes(registry: RegistryMetadata) -> tuple[list[AliasChange], int]:
    """Return the changes, and the number of them that are stored with `done` set."""
    if not (model := registry.get_registered_model()):
        return [], 0
    champion = int(model.aliases[CHAMPION]) if CHAMPION in model.aliases else None
    changes, stored_count = [], 0
    for key in sorted(key for key in model.tags if key.startswith(_TAG_PREFIX)):
        entry = json.loads(model.tags[key])
        if (actual := entry.pop("format")) != _FORMAT:
            raise UserError(
                f"the tag {key} of {registry.name} has format {actual}, not {_FORMAT}: it is from "
                "a later release of firemlops"
            )
        stored_count += (done := entry.pop("done"))
        if done or entry["version"] == champion:
            changes.append(AliasChange(**entry))
    if champion != (last_version := changes[-1].version if changes else None):
        changes.append(AliasChange("outside", champion, last_version))
    return changes, stored_count
