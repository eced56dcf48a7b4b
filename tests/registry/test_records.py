"""The records under champions/, and the choice between concurrent histories."""

import json
from dataclasses import asdict

import pytest

from firemlops.core.files import write_atomically
from firemlops.errors import UserError
from firemlops.registry.history import AliasChange
from firemlops.registry.records import (
    AliasChangeRecord,
    RecordStore,
    VersionRecord,
    get_workspace_id,
)
from firemlops.registry.replication import select_chain
from firemlops.registry.versions import DECISION_TAG, parse_decision
from firemlops.workspace.scaffold import create_workspace

STORED_DECISION = {
    "decision": "rejected",
    "reasons": ["산불", "a file name that is not UTF-8: \udcff"],
    "evidence": "digest",
    "champion_before": None,
    "time": "2026-01-01T00:00:00+00:00",
    "folder": "gate/9",
}


def build_chain(*steps):
    """Build records from (action, day of the month) pairs."""
    chain = []
    for action, day in steps:
        change = AliasChange(action, day, None, f"2026-01-{day:02}T00:00:00+00:00")
        chain.append(AliasChangeRecord(chain[-1].id if chain else None, asdict(change), "a", None))
    return chain


def test_a_gate_decision_keeps_its_stored_field_names():
    decision = parse_decision({DECISION_TAG: json.dumps(STORED_DECISION)})
    assert (decision.input_digest, decision.artifact_path) == ("digest", "gate/9")
    assert json.dumps(decision.model_dump()) == json.dumps(STORED_DECISION)


def test_the_latest_decision_of_a_version_is_read(workspace):
    updates = [
        {"folder": "gate/10"},
        {},
        {"time": "2025-12-31T00:00:00+00:00", "folder": "gate/11"},
    ]
    records = [
        VersionRecord(1, "a" * 64, {DECISION_TAG: json.dumps(STORED_DECISION | update)})
        for update in updates
    ]
    for record in (*records, VersionRecord(1, "a" * 64, {})):
        RecordStore(workspace).add_record(record)
    assert RecordStore(workspace).read_versions() == {"a" * 64: records[0]}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("{", "is not a JSON object"),
        ('{"format": 2}', "has format 2"),
        ('{"format": 1}', "is not a valid record"),
    ],
)
def test_an_invalid_record_is_named_in_the_error(content, expected, workspace):
    write_atomically(RecordStore(workspace).directory / "moves" / "invalid.json", content)
    with pytest.raises(UserError, match=f"invalid.json {expected}"):
        RecordStore(workspace).read_alias_changes()


@pytest.mark.parametrize(
    ("selected_steps", "superseded_steps"),
    [
        ([("rollback", 2)], [("night", 3), ("night", 4)]),
        ([("promote", 3)], [("rollback", 2), ("night", 4)]),
        ([("night", 3), ("night", 4)], [("night", 2)]),
        ([("night", 2)], [("night", 3)]),
    ],
    ids=["manual change", "latest manual change", "longer chain", "earlier end"],
)
def test_one_of_two_concurrent_chains_is_selected(selected_steps, superseded_steps):
    expected = build_chain(("night", 1), *selected_steps)
    records = [*build_chain(("night", 1), *superseded_steps), *expected]
    assert select_chain({record.id: record for record in records}) == expected


def test_a_missing_parent_record_is_an_error():
    parent, child = build_chain(("night", 1), ("night", 2))
    with pytest.raises(UserError, match=f"moves/{parent.id}.json is missing"):
        select_chain({child.id: child})


@pytest.mark.slow
def test_workspaces_created_in_the_same_second_are_unrelated(tmp_path, monkeypatch):
    for variable in ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"):
        monkeypatch.setenv(variable, "2027-01-01T00:00Z")
    assert len({get_workspace_id(create_workspace(tmp_path / name, "cpu")) for name in "ab"}) == 2
