"""The files that `init` copies, and the versions of them that a workspace is based on."""

import re
from difflib import SequenceMatcher
from pathlib import Path

from packaging.version import Version

from firemlops import __version__
from firemlops.core.files import read_json, write_json
from firemlops.core.yaml_files import read_yaml
from firemlops.errors import UserError
from firemlops.workspace import Workspace

_PACKAGE = Path(__file__).parents[1]
# A wheel has the files in `template`; a source checkout has them beside the package.
TEMPLATE_DIRECTORY = _PACKAGE / "template" if (_PACKAGE / "template").is_dir() else _PACKAGE.parent
REQUIRED_FILES = (".dvcignore", ".gitignore", "dvc.yaml", "flows/nightly.py")
UPGRADED_FILES = (*REQUIRED_FILES, "data/README.md")
TEMPLATE_FILES = (*UPGRADED_FILES, "params.yaml")  # a new setting has a default, so needs no merge
TEMPLATE_LOCK, _LOCK_FORMAT = "template.lock", 1
REMOVED_IMPORT = re.compile(r"^\s*(from|import) firemlops(\.| import )ops\b", re.MULTILINE)


def decode_lines(content: bytes) -> list[str]:
    """Return the lines without a BOM or line endings. Invalid UTF-8 is preserved."""
    lines = content.removeprefix(b"\xef\xbb\xbf").splitlines()
    return [line.decode(errors="surrogateescape") for line in lines]


def read_template(name: str) -> list[str]:
    return decode_lines((TEMPLATE_DIRECTORY / name).read_bytes())


def is_source_checkout(workspace: Workspace) -> bool:
    """The files of a checkout of firemlops are the templates, and git updates them."""
    return (workspace.root / Path(__file__).relative_to(_PACKAGE.parent)).is_file()


def read_template_lock(directory: Path) -> dict[str, list[str]] | None:
    """Return the lines of each template that the files in `directory` are based on."""
    if not (path := directory / TEMPLATE_LOCK).exists():
        return None
    try:
        lock = read_json(path)
        if lock["format"] == _LOCK_FORMAT and Version(lock["release"]) <= Version(__version__):
            return dict(lock["files"])
        release = lock["release"]
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error!r}). Restore it from git") from None
    raise UserError(
        f"{path} is from firemlops {release} (format {lock['format']}), but {__version__} is "
        f"installed. Install firemlops {release} or later"
    )


def write_template_lock(directory: Path) -> bool:
    """Record the installed templates as the base of later merges. Return whether it changed."""
    files = {name: read_template(name) for name in UPGRADED_FILES}
    if is_changed := read_template_lock(directory) != files:
        lock = {"format": _LOCK_FORMAT, "release": __version__, "files": files}
        write_json(directory / TEMPLATE_LOCK, lock)
    return is_changed


def find_base_template(directory: Path, name: str, lines: list[str]) -> list[str]:
    """Return the template that `lines`, the content of the file `name`, is derived from."""
    lock = read_template_lock(directory)
    # A checkout or a merge can restore an earlier flow beside a current lock.
    if lock is not None and not REMOVED_IMPORT.search("\n".join(lines)):
        return lock.get(name, [])
    texts = read_yaml(Path(__file__).with_name("templates_before_lock.yaml")).get(name, [""])
    versions: list[list[str]] = [text.splitlines() for text in texts]
    return max(versions, key=lambda version: SequenceMatcher(None, version, lines).ratio())


def require_current_templates(workspace: Workspace, *names: str) -> None:
    """Raise UserError if a file of `names` (default: REQUIRED_FILES) needs `firemlops upgrade`."""
    if is_source_checkout(workspace):
        return
    outdated_names = []
    for name in names or REQUIRED_FILES:
        path = workspace.root / name
        lines = decode_lines(path.read_bytes()) if path.exists() else []
        if read_template(name) not in (lines, find_base_template(workspace.root, name, lines)):
            outdated_names.append(name)
    if outdated_names:
        raise UserError(
            f"{workspace.root} has {', '.join(outdated_names)} from an earlier release of "
            "firemlops. Run `firemlops upgrade`"
        )
