from helpers import build_record

from firemlops.workspace.datasets.validation import count_gate_support
from firemlops.workspace.scaffold import load_preset_params


def test_only_the_test_split_and_the_gated_metrics_are_counted():
    gate = {"floors": {"fps": 1, "f1": 0.5}, "ceilings": {}, "max_loss": {}}
    params = load_preset_params("cpu").with_overrides(gate=gate | {"guarded": ["false_alarm_rate"]})
    records = [
        build_record("positive", [("fire", 0, 0, 9, 9), ("smoke", 0, 0, 9, 9)]),
        build_record("negative"),
        build_record("unlabelled for smoke", only=("fire",)),
        build_record("train", [("fire", 0, 0, 9, 9)], split="train"),
    ]
    expected = {"boxes for gate.floors.f1": 2, "negatives for gate.guarded": 1}
    assert count_gate_support(records, params) == expected
