"""Measures latency and throughput, from decoded pixels to boxes."""

import platform
import re
import subprocess
import time
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from firemlops.core.images import read_rgb
from firemlops.inference.detector import Detector

_BATCH_SIZE = 16
_WARM_UP_FRAMES = 10
_MIN_BATCH_COUNT = 5


def measure_speed(
    detectors: Sequence[Detector], images: Sequence[Path], frame_count: int
) -> list[dict[str, Any]]:
    """The detectors are interleaved on each frame, so that other load affects them equally."""
    batch_count = max(frame_count // _BATCH_SIZE, _MIN_BATCH_COUNT)
    single = _measure_latencies(detectors, images, 1, _WARM_UP_FRAMES, frame_count)
    batched = _measure_latencies(detectors, images, _BATCH_SIZE, 1, batch_count)
    return list(map(_summarise_speed, detectors, single, batched, strict=True))


def measure_single_thread_fps(
    files: Sequence[Path], images: Sequence[Path], frame_count: int
) -> list[float]:
    """The gate compares this: under load, thread placement can halve a multi-threaded session."""
    detectors = [Detector(file, threads=1) for file in files]
    latencies = _measure_latencies(detectors, images, 1, _WARM_UP_FRAMES, frame_count)
    return [1000 / median_ms for median_ms, _ in latencies]


def _summarise_speed(
    detector: Detector, single_ms: list[float], batched_ms: list[float]
) -> dict[str, Any]:
    setup = {
        "hardware": _read_hardware_name(detector.provider),
        "provider": detector.provider,
        "threads": detector.threads,
        "imgsz": detector.imgsz,
    }
    return {
        "fps": 1000 / single_ms[0],
        "latency_ms": single_ms[0],
        "latency_p95_ms": single_ms[1],
        "fps_16": 1000 * _BATCH_SIZE / batched_ms[0],
        "latency_16_ms": batched_ms[0],
        "latency_16_p95_ms": batched_ms[1],
        "timed_on": "{hardware}, {provider}, {threads} threads, {imgsz} px".format(**setup),
        "setup": setup,
    }


def _measure_latencies(
    detectors: Sequence[Detector], images: Sequence[Path], batch: int, warm_up: int, rounds: int
) -> list[list[float]]:
    """Return each detector's median and p95 latency for one call, in milliseconds."""
    seconds = np.empty((warm_up + rounds, len(detectors)))
    for round_index, path in enumerate(islice(cycle(images), len(seconds))):
        frames = [read_rgb(path)] * batch  # frames of one size, as from identical cameras
        for index in np.roll(range(len(detectors)), round_index):  # the first has a cold cache
            start = time.perf_counter()
            detectors[index].predict_batch(frames)
            seconds[round_index, index] = time.perf_counter() - start
    return np.percentile(1000 * seconds[warm_up:], [50, 95], axis=0).T.tolist()


def _read_hardware_name(provider: str) -> str:
    if provider.startswith("CUDA"):
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        return subprocess.check_output(query, text=True).splitlines()[0]
    cpuinfo = Path("/proc/cpuinfo")
    match = cpuinfo.exists() and re.search(r"^model name\s*: (.+)", cpuinfo.read_text(), re.M)
    return match[1] if match else platform.machine()
