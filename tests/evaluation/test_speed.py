from types import SimpleNamespace

import pytest
from helpers import write_image

from firemlops.evaluation import speed


class SimulatedDetector:
    """Advances `clock` by a fixed time per frame, or by 60 seconds for a new batch size."""

    provider, threads, imgsz = "CPUExecutionProvider", 1, 96

    def __init__(self, clock, seconds_per_frame):
        self.clock, self.seconds_per_frame, self.batch_sizes = clock, seconds_per_frame, set()

    def predict_batch(self, images):
        is_warm = len(images) in self.batch_sizes
        self.clock.seconds += self.seconds_per_frame * len(images) if is_warm else 60
        self.clock.calls.append(self)
        self.batch_sizes.add(len(images))


def test_detectors_are_timed_interleaved_without_the_warm_up(tmp_path, monkeypatch):
    clock = SimpleNamespace(seconds=0, calls=[])
    monkeypatch.setattr(speed, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))
    fast, slow = SimulatedDetector(clock, 0.002), SimulatedDetector(clock, 0.004)
    metrics, slow_metrics = speed.measure_speed(
        [fast, slow], [write_image(tmp_path / "a.jpg", 0)], 5
    )
    keys = ("fps", "latency_ms", "latency_p95_ms", "fps_16", "latency_16_p95_ms")
    assert [metrics[key] for key in keys] == pytest.approx([500, 2, 2, 500, 32])
    assert slow_metrics["fps"] == pytest.approx(250)
    assert clock.calls[:4] == [fast, slow, slow, fast]
    assert metrics["setup"].pop("hardware") in metrics["timed_on"]
    assert metrics["setup"] == {"provider": "CPUExecutionProvider", "threads": 1, "imgsz": 96}
