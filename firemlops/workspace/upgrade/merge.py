"""A three-way merge of lines that drops and reports what it cannot merge.

`git merge-file` also treats edits of adjacent lines as a conflict, and cannot drop a single edit.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import NamedTuple

_MIN_SIMILARITY = 0.5
_TOKEN = re.compile(r"[\w./-]+|.")


class Edit(NamedTuple):
    """Replaces `base[start:end]` with `lines`."""

    start: int
    end: int
    lines: list[str]

    def overlaps(self, other: Edit) -> bool:
        return self.start < other.end and other.start < self.end


@dataclass(frozen=True)
class DroppedEdit:
    line: int  # its 1-based position in the user's file
    removed: list[str]
    added: list[str]
    reason: str


def merge_lines(
    base: list[str],
    local: list[str],
    template: list[str],
    find_problem: Callable[[str], str | None],
) -> tuple[list[str], list[DroppedEdit]]:
    """Apply the edits from `base` to `local` to `template`, while `find_problem` accepts it."""
    blocks = list(_find_edits(base, template).values())
    template_edits = [edit for block in blocks for edit in _split_edit(base, block)]
    local_edits = {
        line: edit
        for line, edit in _find_edits(base, local).items()
        if edit not in blocks and edit not in template_edits
    }
    merged_edits, reasons = {}, {}
    for line, edit in local_edits.items():
        conflicts = [other for other in template_edits if edit.overlaps(other)]
        if merged_edit := _merge_within_line(base, edit, conflicts[0]) if conflicts else edit:
            merged_edits[line] = merged_edit
        else:
            reasons[line] = "this release changes the same lines"

    def apply_local_edits(lines: Iterable[int]) -> list[str]:
        edits = [merged_edits[line] for line in lines]
        remaining = [other for other in template_edits if not any(map(other.overlaps, edits))]
        return _apply_edits(base, remaining + edits)

    kept = list(merged_edits)
    if kept and find_problem("\n".join(apply_local_edits(kept))):
        candidates, kept = kept, []
        for line in candidates:
            if problem := find_problem("\n".join(apply_local_edits([*kept, line]))):
                reasons[line] = problem
            else:
                kept.append(line)
    return apply_local_edits(kept), [
        DroppedEdit(line, base[edit.start : edit.end], edit.lines, reasons[line])
        for line, edit in local_edits.items()
        if line in reasons
    ]


def _find_edits(base: list[str], edited: list[str]) -> dict[int, Edit]:
    """Return each edit by its line number in `edited`."""
    opcodes = SequenceMatcher(None, base, edited, autojunk=False).get_opcodes()
    return {
        edited_start + 1: Edit(start, end, edited[edited_start:edited_end])
        for tag, start, end, edited_start, edited_end in opcodes
        if tag != "equal"
    }


def _split_edit(base: list[str], edit: Edit) -> list[Edit]:
    """Pair each reworded line with its base, so that a line inserted between two has a position."""
    pairs = (
        (SequenceMatcher(None, base[index].strip(), line.strip()).ratio(), index, offset)
        for index in range(edit.start, edit.end)
        for offset, line in enumerate(edit.lines)
    )
    similarity, index, offset = max(pairs, default=(0, 0, 0))
    if similarity < _MIN_SIMILARITY:
        return [edit]
    return [
        *_split_edit(base, Edit(edit.start, index, edit.lines[:offset])),
        Edit(index, index + 1, [edit.lines[offset]]),
        *_split_edit(base, Edit(index + 1, edit.end, edit.lines[offset + 1 :])),
    ]


def _merge_within_line(base: list[str], local: Edit, template: Edit) -> Edit | None:
    """Merge two edits of one line, unless they change the same token."""
    if not all(edit.end - edit.start == len(edit.lines) == 1 for edit in (local, template)):
        return None
    tokens = _TOKEN.findall(base[local.start])
    local_edits, template_edits = (
        list(_find_edits(tokens, _TOKEN.findall(edit.lines[0])).values())
        for edit in (local, template)
    )
    if any(edit.overlaps(other) for edit in local_edits for other in template_edits):
        return None
    return local._replace(lines=["".join(_apply_edits(tokens, template_edits + local_edits))])


def _apply_edits(base: list[str], edits: list[Edit]) -> list[str]:
    """Insertions at one index stay in the order of `edits`."""
    lines, index = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        lines += base[index : edit.start] + edit.lines
        index = edit.end
    return lines + base[index:]
