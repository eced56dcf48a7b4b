"""A digest of the firemlops code that determines a stage's result.

It covers the syntax tree of every module that the stage imports, directly or not, without
comments, docstrings and message text. It depends on no path, so it is equal on every machine.
"""

import ast
from collections.abc import Collection, Iterable
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

from firemlops.core.files import compute_json_digest

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# They only present results.
IGNORED_MODULES = {"errors", "core.progress", "data.validation.page"}
# Every command uses these, so only the functions and constants that a stage names are included.
# The same holds for the modules that a stage imports only through them.
SHARED_MODULES = {"workspace.paths", "workspace.settings", "workspace.git"}
MESSAGE_FUNCTIONS = {"print", "log_message", "log_progress", "report_progress"}


class _Code(NamedTuple):
    source: str
    identifiers: frozenset[str]


class _Module(NamedTuple):
    code: _Code
    imports: list[str]
    definitions: list[tuple[set[str], _Code]]  # with the names that each one binds


def compute_code_digest(*stages: str, package: Path = _PACKAGE_DIRECTORY) -> str:
    roots = [f"stages.{stage}" for stage in stages]
    modules = _load_modules(package, roots, IGNORED_MODULES | SHARED_MODULES)
    included = {(name, module.code) for name, module in modules.items()}
    shared = _load_modules(package, roots, IGNORED_MODULES).items()
    definitions = [(name, *each) for name, module in shared for each in module.definitions]
    while True:
        identifiers = frozenset[str]().union(*(code.identifiers for _, code in included))
        referenced = {
            (name, code)
            for name, bound_names, code in definitions
            if name not in modules and bound_names & identifiers
        }
        if referenced <= included:
            return compute_json_digest(sorted((name, code.source) for name, code in included))
        included |= referenced


def _load_modules(
    package: Path, roots: Iterable[str], excluded: Collection[str]
) -> dict[str, _Module]:
    """Load `roots` and all that they import. Module names are relative to `package`."""
    modules, pending = dict[str, _Module](), list(roots)
    while pending:
        if (name := pending.pop()) in modules or name in excluded:
            continue
        path = package.joinpath(*name.split("."))
        for file in filter(Path.is_file, (path.with_suffix(".py"), path / "__init__.py")):
            modules[name] = _parse_module(file.read_bytes())
            parent = ".".join(["firemlops", *file.parent.relative_to(package).parts])
            imports = (resolve_name(each, parent).partition(".") for each in modules[name].imports)
            pending += (module for root, _, module in imports if root == "firemlops" and module)
    return modules


@cache  # the stages share most modules
def _parse_module(source: bytes) -> _Module:
    tree, imports, definitions = ast.parse(source), [], []
    for node in ast.walk(tree):
        _remove_text(node)
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = "." * node.level + (f"{node.module}." if node.module else "")
            imports += [base + alias.name for alias in node.names]  # each may be a submodule
            imports.append(base.removesuffix(".") if node.module else base)
    for statement in tree.body:
        for node in statement.body if isinstance(statement, ast.ClassDef) else [statement]:
            if isinstance(node, ast.FunctionDef):
                definitions.append(({node.name}, _summarize_code(node)))
            elif node is statement:
                names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
                bound_names = {each.id for each in names if isinstance(each.ctx, ast.Store)}
                definitions.append((bound_names, _summarize_code(node)))
    return _Module(_summarize_code(tree), imports, definitions)


def _summarize_code(tree: ast.AST) -> _Code:
    fields = ((node, field) for node in ast.walk(tree) for field in ("id", "attr", "name"))
    identifiers = frozenset(getattr(node, field, "") for node, field in fields)
    return _Code(ast.unparse(tree), identifiers)


def _remove_text(node: ast.AST) -> None:
    """Remove the docstring or the message text that is a direct child of `node`."""
    match node:
        case ast.Module() | ast.ClassDef() | ast.FunctionDef():
            if ast.get_docstring(node, clean=False) is not None:
                del node.body[0]
        case ast.Raise(exc=ast.Call() as call):
            call.args = [_remove_literals(argument) for argument in call.args]
        case ast.Call(func=ast.Name(id=name)) if name in MESSAGE_FUNCTIONS or name[-5:] == "Error":
            node.args = [_remove_literals(argument) for argument in node.args]
            for keyword in node.keywords:
                keyword.value = _remove_literals(keyword.value)


def _remove_literals(message: ast.expr) -> ast.expr:
    """Of an f-string, keep only the expressions that may have side effects."""
    match message:
        case ast.Constant(value=str()) | ast.JoinedStr():
            effects = (n for n in ast.walk(message) if isinstance(n, ast.Call | ast.NamedExpr))
            return ast.Tuple(sorted(effects, key=ast.unparse))
        case ast.BinOp(left, ast.Add(), right):
            return ast.BinOp(_remove_literals(left), ast.Add(), _remove_literals(right))
        case ast.IfExp(test, body, orelse):
            return ast.IfExp(test, _remove_literals(body), _remove_literals(orelse))
    return message
