import pytest
from hypothesis import given
from hypothesis import strategies as st

from firemlops.workspace.upgrade.merge import DroppedEdit, merge_lines
from firemlops.workspace.upgrade.validation import find_problem, find_removed_outputs


def merge_words(base, local, template, find_problem=lambda _: None):
    lines, dropped_edits = merge_lines(base.split(), local.split(), template.split(), find_problem)
    return " ".join(lines), dropped_edits


@pytest.mark.parametrize(
    ("local", "template", "expected"),
    [
        ("a b c", "a x c", "a x c"),
        ("u b c", "a x c", "u x c"),
        ("a b u c", "a x c", "a x u c"),
        ("a u b c", "a x c", "a u x c"),
        ("a b c u", "a b c x", "a b c x u"),
        ("a x c u", "a x c", "a x c u"),
        ("b c", "a b", "b"),
    ],
)
def test_edits_of_different_lines_are_merged_even_if_adjacent(local, template, expected):
    assert merge_words("a b c", local, template) == (expected, [])


def test_a_line_inserted_among_reworded_lines_keeps_its_position():
    merged = merge_words("pull(a) gate(a)", "pull(a) u gate(a)", "pull(b) new gate(b)")
    assert merged == ("pull(b) new u gate(b)", [])


def test_edits_of_different_tokens_in_one_line_are_merged():
    merged = merge_words("deps:[a,code/x]", "deps:[a,code/x,u]", "deps:[a,code/x.json]")
    assert merged == ("deps:[a,code/x.json,u]", [])


def test_a_stage_that_depends_on_a_removed_output_has_a_problem():
    removed = find_removed_outputs(["[outputs/a, outputs/b]"], ["[outputs/a.json, outputs/b]"])
    assert find_problem("dvc.yaml", "deps: [outputs/a.json, outputs/b]", removed) is None
    assert "not write outputs/a" in find_problem("dvc.yaml", "deps: [outputs/a]", removed)


def test_a_conflicting_edit_is_reported_and_the_others_are_kept():
    dropped_edit = DroppedEdit(3, ["b"], ["v"], "this release changes the same lines")
    assert merge_words("a b c", "u a v c", "a x c") == ("u a x c", [dropped_edit])


def test_only_the_edit_that_fails_validation_is_dropped():
    merged = merge_words("a b", "u a ! b v", "a b x", lambda text: "invalid" * ("!" in text))
    assert merged == ("u a b x v", [DroppedEdit(3, [], ["!"], "invalid")])


@given(*[st.lists(st.sampled_from(["a", "b", "ab", "abc", "d", ""]), max_size=8)] * 2)
def test_a_one_sided_or_identical_change_is_taken_whole(base, edited):
    for local, template in ((base, edited), (edited, base), (edited, edited)):
        assert merge_lines(base, local, template, lambda _: None) == (edited, [])


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.py", "def f():\npass", "syntax error"),
        ("a.py", "def f():\n    print(queued)", "would not define queued"),
        ("a.py", "from firemlops.ops.git import git", "has no firemlops.ops.git.git"),
        ("a.py", "from firemlops.core import files\nfiles.sha256_of", "has no files.sha256_of"),
        ("a.py", "def f(workspace):\n    workspace.params()", "params is not a function"),
        ("a.yaml", "a: 1\na: 2", "duplicate key"),
        ("a.yaml", "a: [1\nb: 2", "syntax error"),
    ],
)
def test_a_file_that_would_not_run_has_a_problem(name, text, expected):
    assert expected in find_problem(name, text)


def test_valid_code_has_no_problem_and_is_not_executed():
    text = """
import not_installed
from pathlib import Path
from firemlops.workspace import Workspace
raise SystemExit(__name__)
class Notes[T]:
    path: Path
def main(directory: str) -> Notes:
    workspace = Workspace.find_containing(Path(directory))
    return [helper(workspace.root, workspace.params, index) for index in range(2)]
def helper(*values): ...
"""
    assert find_problem("a.py", text) is None
