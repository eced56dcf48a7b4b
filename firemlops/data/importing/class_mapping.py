"""Maps a source's class names to the workspace's classes."""

import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence

from firemlops.errors import UserError

ClassMapping = Mapping[str, str | None]  # by the source's class name; None drops its boxes


def map_classes(
    required: Collection[str],
    optional: Collection[str],
    classes: Sequence[str],
    renames: Mapping[str, str],
    previous_renames: Mapping[str, str],
) -> ClassMapping:
    """Match names without case. An unknown name is an error if it is in `required`."""
    by_name: ClassMapping = {name.casefold(): name for name in classes} | {"none": None}
    renamed = {old.casefold(): new for old, new in renames.items()}
    names = sorted({*required, *optional})
    if unmatched := renamed.keys() - {name.casefold() for name in names}:
        raise UserError(f"--map names '{min(unmatched)}', but the classes are {names[:20]}")
    # The dataset and params.yaml may have changed since `previous_renames` were given.
    previous = {old.casefold(): new for old, new in previous_renames.items()}
    renamed = {old: new for old, new in previous.items() if new.casefold() in by_name} | renamed
    targets = {name: renamed.get(name.casefold(), name).casefold() for name in names}
    if unknown := [name for name in sorted(required) if targets[name] not in by_name][:20]:
        choices = "|".join([*classes, "none"])
        options = " ".join(f"--map {shlex.quote(f'{name}=<{choices}>')}" for name in unknown)
        quoted = ", ".join(f"'{renamed.get(name.casefold(), name)}'" for name in unknown)
        raise UserError(f"unknown class {quoted}: add {options}")
    return {name: by_name.get(target) for name, target in targets.items()}


def resolve_class_names(names: Iterable[str], classes: Sequence[str], location: str) -> set[str]:
    by_name = {name.casefold(): name for name in classes}
    try:
        return {by_name[name.casefold()] for name in names}
    except KeyError as error:
        raise UserError(f"{location}: {error} is not one of the classes {list(classes)}") from None
