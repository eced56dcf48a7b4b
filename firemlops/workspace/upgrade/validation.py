"""Static checks of a merged file. The user's code is never executed."""

import ast
import builtins
import pkgutil
import re
from collections.abc import Collection, Iterator
from inspect import getattr_static
from pathlib import Path
from symtable import Symbol, SymbolTable, symtable

from ruamel.yaml import YAML, YAMLError

from firemlops.errors import UserError
from firemlops.workspace import Workspace

_OUTPUT_PATH = re.compile(r"outputs/[\w./-]+")


def find_removed_outputs(base: list[str], template: list[str]) -> set[str]:
    """Return the paths below outputs/ that `base` names and `template` does not."""
    before, after = (set(_OUTPUT_PATH.findall("\n".join(lines))) for lines in (base, template))
    return before - after


def find_problem(name: str, text: str, removed_outputs: Collection[str] = ()) -> str | None:
    """Return why `text` would not run as the file `name`, or None."""
    if paths := [path for path in _OUTPUT_PATH.findall(text) if path in removed_outputs]:
        return f"this release does not write {paths[0]}"
    try:
        if name.endswith(".py"):
            return _find_missing_api(text) or _find_undefined_name(text)
        if name.endswith(".yaml"):
            YAML(typ="safe", pure=True).load(text)
    except (SyntaxError, ValueError, YAMLError) as error:
        cause = getattr(error, "problem", None) or getattr(error, "msg", error)
        return f"the merged file would have a syntax error: {cause}"
    return None


def _find_missing_api(source: str) -> str | None:
    """Check the names imported from firemlops, their attributes, and those of `workspace`."""
    nodes = list(ast.walk(ast.parse(source)))
    objects: dict[str, object] = {"workspace": Workspace(Path())}
    for node in nodes:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for alias in node.names:
            if (path := f"{prefix}{alias.name}".removesuffix(".*")).startswith("firemlops."):
                try:
                    objects[alias.asname or alias.name] = pkgutil.resolve_name(path)
                except ImportError, AttributeError, UserError:
                    return f"this release has no {path}"
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and (owner := ast.unparse(node.value)) in objects:
            attribute = getattr_static(objects[owner], node.attr, node)
            if attribute is node:
                return f"this release has no {ast.unparse(node)}"
            if node in called and not callable(getattr(attribute, "__func__", attribute)):
                return f"{ast.unparse(node)} is not a function in this release"
    return None


def _find_undefined_name(source: str) -> str | None:
    symbols = [s for s in _walk_symbols(symtable(source, "flow", "exec")) if s.is_global()]
    defined = {s.get_name() for s in symbols if s.is_assigned() or s.is_imported()}
    names = {s.get_name() for s in symbols if not s.get_name().startswith(("__", "."))}
    if "import *" not in source and (undefined := names - defined - set(dir(builtins))):
        return f"the merged file would not define {min(undefined)}"
    return None


def _walk_symbols(table: SymbolTable) -> Iterator[Symbol]:
    yield from table.get_symbols()
    for child in table.get_children():
        yield from _walk_symbols(child)
