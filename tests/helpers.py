import json
import os
import subprocess
import sysconfig
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
import torch

from firemlops.data.catalog.records import Box, Record
from firemlops.data.importing.samples import ScanOptions
from firemlops.data.importing.scan import open_dataset
from firemlops.inference.detections import Detections
from firemlops.models import zoo
from firemlops.workspace.datasets.ingest import import_dataset

CHECKOUT = Path(__file__).parents[1]
SCRIPTS = Path(sysconfig.get_path("scripts"))
CLASSES = ["fire", "smoke"]


def build_bare_environment(**extra):
    """As under cron: no virtual environment, and none of the markers that silence telemetry."""
    kept = ("HOME", "HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME", "TMPDIR", "OMP_WAIT_POLICY")
    return {"PATH": os.defpath} | {k: os.environ[k] for k in kept if k in os.environ} | extra


def run_script(program, *arguments, cwd="/", env=None):
    return subprocess.run(
        [SCRIPTS / program, *map(str, arguments)],
        cwd=cwd,
        env=env or build_bare_environment(),
        capture_output=True,
        text=True,
        timeout=900,
    )


def run_firemlops_json(*arguments, **options):
    result = run_script("firemlops", *arguments, "--json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def draw_test_image(seed, width=320):
    """Coloured discs, which no other seed's picture resembles."""
    random = np.random.default_rng(seed)
    pixels = np.full((240, width, 3), random.integers(256, size=3), np.uint8)
    for _ in range(width // 10):
        centre, colour = random.integers((width, 240)).tolist(), random.integers(256, size=3)
        cv2.circle(pixels, centre, int(random.integers(10, 50)), colour.tolist(), -1)
    return pixels


def write_image(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = cv2.resize(draw_test_image(seed), (64, 48))
    cv2.imencode(path.suffix.lower(), pixels)[1].tofile(path)
    return path


def write_yolo(root, labels, names="[fire, smoke]"):
    """`labels` maps `split/name.jpg` to its label file's text, or to None for no file."""
    for seed, (name, text) in enumerate(labels.items()):
        write_image(root / "images" / name, seed)
        if text is not None:
            file = (root / "labels" / name).with_suffix(".txt")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text.encode())
    if names:
        (root / "data.yaml").write_text(f"names: {names}\n")
    return root


def scan_dataset(path, **options):
    with open_dataset(path, CLASSES, ScanOptions(**options)) as scan:
        return scan.quarantine_undecodable()


def read_split_records(directory, split):
    return [r for r in scan_dataset(directory).records if r.split == split]


def build_untrained_network(name, classes=CLASSES, imgsz=64, **options):
    torch.manual_seed(0)
    return zoo.build_network(
        zoo.create_spec(name, classes, imgsz, options), pretrained=False
    ).eval()


def import_source(workspace, path, name="source", keep_splits=True, **options):
    return import_dataset(workspace, path, name, ScanOptions(**options), keep_splits)


def get_public_data_path(name):
    path = CHECKOUT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip("the public sample data is not beside this checkout")
    return path


def build_record(name="a", boxes=(), split="test", group=None, **more):
    return Record(
        sha256=name,
        path=f"data/sources/source/images/{name}",
        name=name,
        width=200,
        height=100,
        group=group or name,
        split=split,
        boxes=None if boxes is None else tuple(Box(*box) for box in boxes),
        **more,
    )


def build_detections(*rows):
    """From (label, score, x1, y1, x2, y2) rows."""
    rows = sorted(rows, key=lambda row: -row[1])
    return Detections(
        np.array([row[2:] for row in rows], float).reshape(-1, 4),
        np.array([row[1] for row in rows], float),
        np.array([row[0] for row in rows], str),
    )


def read_file_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def find_processes_in(directory):
    everything = psutil.process_iter(["cmdline", "cwd"])
    return [p for p in everything if str(directory) in f"{p.info['cmdline']} {p.info['cwd']}"]
