"""The policy for `start: champion`: when a training starts from the champion's weights."""

from collections.abc import Collection, Set
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from pydantic import BaseModel

from firemlops.errors import UserError
from firemlops.training.settings import CHAMPION, ROLES, Role
from firemlops.workspace import Workspace
from firemlops.workspace.settings import Params

FORMAT = 3


class StartMetadata(BaseModel):
    """start/start.json: the version whose weights are in start/, and the inputs at that time."""

    format: int = FORMAT
    version: int | None = None  # None for a training from scratch
    scratch_at: datetime | None = None  # the time of the last training from scratch
    settings: dict[str, Any] | str = {}  # format 2 has a digest, which equals no settings
    splits: dict[str, str] = {}  # the SHA-256 of train.jsonl and val.jsonl


class Champion(NamedTuple):
    version: int
    removed_image_hashes: Set[str]  # its training images that have left train and the pool


def read_metadata(workspace: Workspace) -> StartMetadata:
    fields = workspace.read_start_metadata()
    if fields.get("format") not in (None, 2, FORMAT):
        raise UserError(
            f"{workspace.start_metadata_path} has format {fields['format']}, but this release "
            f"reads 2 and {FORMAT}. Upgrade firemlops, or delete the file to train from scratch"
        )
    return StartMetadata.model_validate(fields)


def list_warm_roles(params: Params) -> list[Role]:
    return [role for role in ROLES if params.get_model_settings(role).start == CHAMPION]


def resolve_starts(params: Params, metadata: StartMetadata, available: Collection[Role]) -> Params:
    """Replace `start: champion` by `none`, unless that role's weights are available and usable."""
    usable = available if _is_compatible(params, metadata) else ()
    cold_roles = [role for role in list_warm_roles(params) if role not in usable]
    return params.with_overrides(**{role: {"start": None} for role in cold_roles})


def is_start_current(
    params: Params, metadata: StartMetadata, splits: dict[str, str], now: datetime
) -> bool:
    """The champion is no input, so a promotion does not itself cause a training."""
    has_same_inputs = (metadata.settings, metadata.splits) == (_get_settings(params), splits)
    return has_same_inputs and not is_scratch_due(params, metadata, now)


def is_scratch_due(params: Params, metadata: StartMetadata, now: datetime) -> bool:
    """Only after a warm start, since repeating a training from scratch would add nothing."""
    return bool(metadata.version) and _is_expired(params, metadata, now)


def is_start_reverted(
    metadata: StartMetadata, reverted_versions: Collection[int], promoted_parents: Collection[int]
) -> bool:
    """`promoted_parents` are the current model's parents, if it has ever been the champion."""
    return metadata.version in reverted_versions and metadata.version not in promoted_parents


def choose_start(
    params: Params,
    previous: StartMetadata,
    splits: dict[str, str],
    now: datetime,
    champion: Champion | None,
) -> StartMetadata:
    start = StartMetadata(scratch_at=now, settings=_get_settings(params), splits=splits)
    if (
        champion
        and _is_compatible(params, previous)
        and not _is_expired(params, previous, now)
        and not (champion.removed_image_hashes and _has_short_schedule(params))
    ):
        start.version, start.scratch_at = champion.version, previous.scratch_at or now
    return start


def _get_settings(params: Params) -> dict[str, Any]:
    return params.model_dump(mode="json", include={"classes", "train", *ROLES})


def _has_short_schedule(params: Params) -> bool:
    """A few warm epochs learn new data, but neither follow new settings nor unlearn an image."""
    return any(params.get_model_settings(role).warm_epochs is not None for role in ROLES)


def _is_compatible(params: Params, metadata: StartMetadata) -> bool:
    return metadata.settings == _get_settings(params) or not _has_short_schedule(params)


def _is_expired(params: Params, metadata: StartMetadata, now: datetime) -> bool:
    if not ((days := params.night.scratch_days) and metadata.scratch_at):
        return False
    # The margin keeps a run that starts slightly earlier than last week's from adding a day.
    return now - metadata.scratch_at >= timedelta(days=days) * 0.99
