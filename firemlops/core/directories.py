"""Lists the files below a directory, through symbolic links."""

import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from ..errors import UserError

MAX_DIRECTORY_DEPTH = 100
MAX_PATHS_PER_DIRECTORY = 100  # links that fan out can give exponentially many
_SYSTEM_DIRECTORIES = ("lost+found",)  # on every ext4 disk, and readable only by root


def find_files(directory: Path, on_error: Callable[[str], None] | None = None) -> list[Path]:
    """Return every file below `directory`, except hidden files such as `._a.jpg`.

    An unreadable subdirectory raises `UserError`, unless `on_error` is given to take its message.
    """
    files: list[Path] = []
    path_counts: Counter[Path] = Counter()
    # Each entry also has the resolved path of every directory that leads to it, itself last.
    pending: list[tuple[Path, tuple[Path, ...]]] = [(directory, (directory.resolve(),))]

    def report_error(path: Path, error: OSError) -> None:
        message = f"{path}: cannot be read: {error.strerror}"
        if on_error is None:
            raise UserError(message) from error
        on_error(message)

    while pending:
        parent, resolved_chain = pending.pop()
        path_counts[resolved_parent := resolved_chain[-1]] += 1
        _check_limits(directory, parent, resolved_chain, path_counts[resolved_parent])
        try:
            with os.scandir(parent) as iterator:
                entries = [entry for entry in iterator if not entry.name.startswith(".")]
        except OSError as error:
            if parent.name not in _SYSTEM_DIRECTORIES:
                report_error(parent, error)
            continue
        for entry in entries:
            path = parent / entry.name
            try:
                if entry.is_file():
                    files.append(path)
                elif entry.is_dir():
                    resolved = resolved_parent / entry.name
                    resolved = resolved.resolve() if entry.is_symlink() else resolved
                    if not resolved_parent.is_relative_to(resolved):  # skip a link to an ancestor
                        pending.append((path, (*resolved_chain, resolved)))
                else:
                    entry.stat()  # raises for a broken link; a FIFO or a device is skipped
            except OSError as error:
                if path.suffix and not isinstance(error, PermissionError):  # its reader reports it
                    files.append(path)
                else:
                    report_error(path, error)
    return sorted(files, key=str)


def _check_limits(
    root: Path, directory: Path, resolved_chain: tuple[Path, ...], path_count: int
) -> None:
    if resolved_chain[-1] in resolved_chain[:-1]:
        raise UserError(f"{directory}: symbolic links form a cycle here. Remove one of them")
    if len(resolved_chain) > MAX_DIRECTORY_DEPTH + 1:
        raise UserError(f"{root}: over the limit of {MAX_DIRECTORY_DEPTH} nested directories")
    if path_count > MAX_PATHS_PER_DIRECTORY:
        raise UserError(
            f"{resolved_chain[-1]}: over the limit of {MAX_PATHS_PER_DIRECTORY} paths "
            "that lead to one directory through symbolic links"
        )
