"""The rollback target and the reverted versions that follow from a history of alias changes."""

import pytest

from firemlops.registry.history import AliasChange, find_reverted_versions, find_rollback_target


@pytest.mark.parametrize(
    ("steps", "expected_target", "expected_reverted"),
    [
        ([], None, set()),
        ([("night", 1)], None, set()),
        ([("night", 1), ("night", 2), ("night", 3)], 2, set()),
        ([("night", 1), ("night", 2), ("night", 3), ("rollback", 2)], 1, {3}),
        ([("night", 1), ("night", 2), ("rollback", 1)], None, {2}),
        ([("night", 1), ("night", 2), ("rollback", 1), ("promote", 2)], 1, set()),
        ([("night", 1), ("night", 2), ("override", 1)], 2, {2}),
        ([("night", 1), ("night", 2), ("outside", 1)], 2, {2}),
        ([("night", 2), ("night", 1)], 2, set()),
        ([("night", 1), ("outside", None)], 1, {1}),
    ],
)
def test_the_rollback_target_and_the_reverted_versions(steps, expected_target, expected_reverted):
    changes = []
    for action, version in steps:
        changes.append(AliasChange(action, version, changes[-1].version if changes else None))
    assert find_rollback_target(changes) == expected_target
    assert find_reverted_versions(changes).keys() == expected_reverted
