"""Finds a file's camera from its path. An ambiguous path gets none, as wrong zones hide fires."""

from collections.abc import Collection, Sequence
from functools import cache
from os.path import abspath, isdir
from pathlib import Path

from .video import MEDIA_SUFFIXES


def match_cameras(
    files: Sequence[Path], cameras: Collection[str]
) -> tuple[dict[Path, str], list[Path]]:
    """Return each file's camera, and the files whose camera is ambiguous.

    A file belongs to the camera that a directory of its path, or else the file, is named after.
    """

    @cache
    def has_camera_directory(directory: Path) -> bool:
        return any(isdir(directory / name) for name in cameras if name)  # noqa: PTH112

    @cache
    def has_frame_numbers(directory: Path) -> bool:
        stems = (file.stem for file in directory.glob("*") if file.suffix.lower() in MEDIA_SUFFIXES)
        return directory.name.isdecimal() or any(s.isdecimal() and s not in cameras for s in stems)

    def could_be_counter(path: Path, name: str, is_file: bool) -> bool:
        """Whether `name` may be a day or a frame number, in a camera that has no zones."""
        return name.isdecimal() and (
            any(map(has_camera_directory, path.parents[1:]))
            or (is_file and has_frame_numbers(path.parent))
        )

    @cache
    def find_camera_directories(directory: Path) -> list[Path]:
        return [path for path in (directory, *directory.parents) if path.name in cameras]

    camera_by_file, ambiguous_files = {}, []
    for file in files:
        path = Path(abspath(file))  # noqa: PTH100 (removes `..`, and keeps the names of links)
        directories = find_camera_directories(path.parent)
        if not directories and path.stem not in cameras:
            continue
        match, name = (directories[-1], directories[-1].name) if directories else (path, path.stem)
        has_conflict = any(directory.name != name for directory in directories)
        if has_conflict or could_be_counter(match, name, is_file=not directories):
            ambiguous_files.append(file)
        else:
            camera_by_file[file] = name
    return camera_by_file, ambiguous_files
