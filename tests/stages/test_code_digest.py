"""Which edits change a stage's code digest."""

import json
import shutil

import pytest
from helpers import CHECKOUT, run_script

from firemlops.stages import code_digest
from firemlops.stages.code_digest import compute_code_digest
from firemlops.stages.fingerprint import STAGE_SETTINGS

SOURCES = {
    "stages/teacher.py": """
from firemlops.training import loss
from firemlops.workspace import Workspace
def run(workspace):
    from firemlops.core.lazy import SIZE
    return loss.compute(workspace.get_path(), SIZE)
""",
    "training/loss.py": '''
"""Module docstring."""
from ..core import relative
def compute(values, size):
    """Function docstring."""
    print(f"epoch {size} of {next(values)}" + (" again" if size else ""))  # a comment
    report_progress(detail="halfway")
    if not size:
        raise create_error(f"size is {size}")
    return einsum("b c h w -> b h w c", values) * 0.5 or UserError("no values")
''',
    "core/lazy.py": "SIZE = 3",
    "core/relative.py": "from .sibling import GAIN",
    "core/sibling.py": "GAIN = 4",
    "workspace/__init__.py": "from firemlops.workspace.paths import Workspace",
    "workspace/paths.py": """
from firemlops.curation.settings import Review
SUFFIX, LOG = ".pt", 1
INBOX = "inbox"
class Workspace:
    def get_path(self): return self.get_stem() + SUFFIX
    def get_stem(self): return "weights"
    def get_report(self): return "report.html"
""",
    "curation/settings.py": "class Review:\n    budget: int = 100",
    "cli/app.py": "HELP = 'usage'",
}


@pytest.mark.parametrize(
    ("old", "new", "is_changed"),
    [
        ("* 0.5", "* 0.6", True),
        ("b h w c", "b w h c", True),
        ("{next(values)}", "{values}", True),
        ("if not size", "if size", True),
        ("SIZE = 3", "SIZE = 5", True),
        ("GAIN = 4", "GAIN = 5", True),
        ('"weights"', '"other"', True),
        ('".pt"', '".onnx"', True),
        ("Module docstring", "Other", False),
        ('"""Function docstring."""', "", False),
        ("# a comment", "\n\n", False),
        ("epoch {size} of", "step {size:3} of {values}:", False),
        (" again", " once more", False),
        ("halfway", "50%", False),
        ('f"size is {size}"', '"empty"', False),
        ("no values", "nothing", False),
        ("report.html", "page.html", False),
        ('"inbox"', '"frames"', False),
        ("= 100", "= 200", False),
        ("usage", "help", False),
    ],
)
def test_only_an_edit_that_can_affect_the_result_changes_the_digest(old, new, is_changed, tmp_path):
    assert sum(old in source for source in SOURCES.values()) == 1
    for name, source in SOURCES.items():
        for package, content in (("before", source), ("after", source.replace(old, new))):
            (tmp_path / package / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / package / name).write_text(content)
    before, after = (
        compute_code_digest("teacher", package=tmp_path / name) for name in ("before", "after")
    )
    assert (before != after) == is_changed


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    destination = tmp_path_factory.mktemp("installed") / "elsewhere"
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(CHECKOUT / "firemlops", destination, ignore=ignore)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("cli/*.py", set()),
        ("reporting/*.py", set()),
        ("data/validation/page.py", set()),
        ("review/*.py", set()),
        ("curation/*.py", set()),
        ("registry/*.py", set()),
        ("orchestration/*.py", set()),
        ("services/*.py", set()),
        ("__init__.py", set()),
        ("data/validation/rules.py", {"validate"}),
        ("training/loss.py", {"teacher", "student"}),
        ("models/heads/anchor_free.py", {"teacher", "student", "export"}),
        ("evaluation/speed.py", {"evaluate"}),
    ],
)
def test_an_edit_to_firemlops_outdates_the_stages_that_use_the_module(pattern, expected, package):
    sources = {file: file.read_text() for file in package.glob(pattern)}
    assert sources
    try:
        for file, source in sources.items():
            file.write_text(source + "EDITED = True\n")
        actual = {
            stage
            for stage in STAGE_SETTINGS
            if compute_code_digest(stage, package=package) != compute_code_digest(stage)
        }
    finally:
        for file, source in sources.items():
            file.write_text(source)
    assert actual == expected


def load_stage_modules(excluded=()):
    roots = [f"stages.{stage}" for stage in STAGE_SETTINGS]
    return code_digest._load_modules(CHECKOUT / "firemlops", roots, excluded)


def test_stage_code_loads_nothing_that_the_digest_cannot_follow():
    dynamic_names = {"import_module", "__import__", "__file__", "resources", "pkgutil", "exec"}
    for name, module in load_stage_modules(code_digest.IGNORED_MODULES).items():
        # The watchdog runs its own file as a script.
        assert not module.code.identifiers & dynamic_names or name == "core.process_watchdog", name
    assert load_stage_modules().keys() >= code_digest.IGNORED_MODULES | code_digest.SHARED_MODULES


@pytest.mark.slow
def test_the_digest_finds_every_module_that_python_imports_for_the_stages():
    imports = ", ".join(f"firemlops.stages.{stage}" for stage in STAGE_SETTINGS)
    script = (
        f"import firemlops, json, sys; preloaded = set(sys.modules); import {imports}; "
        "print(json.dumps([name for name, module in sys.modules.items() if name not in preloaded "
        "and name.startswith('firemlops.') and not hasattr(module, '__path__')]))"
    )
    imported = json.loads(run_script("python", "-c", script).stdout)
    assert "firemlops.training.loss" in imported
    assert {name.removeprefix("firemlops.") for name in imported} <= load_stage_modules().keys()
