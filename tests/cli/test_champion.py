"""The commands `promote`, `rollback` and `history`."""

import pytest
from helpers import run_firemlops_json, run_script
from toy import ToyDetector, register_toy_model

from firemlops.errors import UserError
from firemlops.registry.promotion import promote_version

pytestmark = pytest.mark.slow


def test_promote_override_history_and_rollback_from_the_command_line(registry):
    root = registry.workspace.root
    register_toy_model(registry, ToyDetector(min_fire_level=0.72))
    rejected = run_script("firemlops", "-C", root, "promote", 2)
    assert rejected.returncode == 1 and "gate.max_loss.ap50" in rejected.stdout
    with pytest.raises(UserError, match="a reason must"):
        promote_version(registry, 2, " ")
    with registry.workspace.acquire_writer_lock():  # as during a nightly run
        overridden = run_firemlops_json(
            "-C", root, "promote", 2, "--override", "asked for by 산불 site"
        )
        assert overridden["decision"] == "promoted" and "gate.max_loss.ap50" in str(
            overridden["reasons"]
        )
        assert run_firemlops_json("-C", root, "rollback", "--reason", "misses")["version"] == 1
    changes = run_firemlops_json("-C", root, "history")["moves"]
    assert [(c["action"], c["previous"], c["version"], c["reason"]) for c in changes] == [
        ("night", None, 1, None),
        ("override", 1, 2, "asked for by 산불 site"),
        ("rollback", 2, 1, "misses"),
    ]
