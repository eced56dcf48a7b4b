"""Which versions `registry.keep_versions` deletes."""

import pytest
import toy

from firemlops.inference.detector import Detector
from firemlops.registry.promotion import gate_candidate, promote_version, roll_back_champion
from firemlops.registry.pruning import prune_versions
from firemlops.workspace.scaffold import change_params


@pytest.mark.slow
def test_retention_keeps_every_champion_and_every_version_with_an_alias(registry):
    workspace, numbers = registry.workspace, range(2, 7)
    versions = [
        toy.register_toy_model(registry, toy.ToyDetector(min_fire_level=0.9 + n / 100))
        for n in numbers
    ]
    assert gate_candidate(registry, versions[0]).decision == "rejected"
    promote_version(registry, 3, override="a trial")
    registry.client.set_registered_model_alias(registry.name, "edge", "4")
    change_params(workspace, {"registry": {"keep_versions": 1}})
    images = sorted(workspace.sources.rglob("*"))

    for _ in range(2):
        prune_versions(registry, versions[-1])
    assert [version.number for version in registry.list_versions()] == [6, 4, 3, 1]
    for name in ("model.onnx", "student.pt"):
        assert len(list((workspace.state / "mlflow").rglob(name))) == 4
    assert (
        not workspace.get_report_path(2).exists() and sorted(workspace.sources.rglob("*")) == images
    )
    assert roll_back_champion(registry).version == 1
    assert Detector(registry.fetch_onnx(registry.get_champion())).classes
    assert toy.register_toy_model(registry, toy.ToyDetector(min_fire_level=0.5)).number == 7
