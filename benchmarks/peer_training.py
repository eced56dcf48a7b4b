"""YOLO26n on the same splits for a set time: under Ultralytics' defaults, and under our recipe."""

import shutil
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from benchmarks.detectors import build_timed_params
from benchmarks.experiment import Experiment, add_experiment_arguments, open_experiment
from benchmarks.tables import SCORE_TITLES, format_scores, print_table
from firemlops.core.environment import get_usable_core_count
from firemlops.models import zoo


def add_arguments(parser: ArgumentParser) -> None:
    add_experiment_arguments(parser)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--peer", help="a pretrained .pt file, instead of random weights")


def run_benchmark(options: Namespace) -> None:
    params = build_timed_params(options.peer or "yolo26n", options.minutes)
    with open_experiment(options.data, options.out or Path("outputs", "peers")) as experiment:
        start = options.peer or "yolo26n.yaml"
        networks = {"Our recipe": experiment.train_network("our-recipe", params)}
        weights_file = train_with_ultralytics(experiment, params.classes, start, options.minutes)
        networks["Its defaults"] = zoo.load_ultralytics_network(weights_file, 320).eval()
        rows = [
            [title, *format_scores(experiment.score_network(title, network, params))]
            for title, network in networks.items()
        ]
    print_table(["YOLO26n", *SCORE_TITLES], rows)


def train_with_ultralytics(
    experiment: Experiment, classes: list[str], start: str, minutes: float
) -> Path:
    """Only its thread count is changed, since it would leave a core idle."""
    import torch
    from ultralytics import YOLO
    from ultralytics.data import utils
    from ultralytics.utils import SETTINGS

    if (weights_file := experiment.output_directory / "ultralytics.pt").exists():
        return weights_file
    dict.update(SETTINGS, {key: False for key, value in SETTINGS.items() if value is True})
    utils.check_font = lambda _: None  # it would be downloaded
    with tempfile.TemporaryDirectory() as root:
        for split, records in (("train", experiment.data.train), ("val", experiment.data.val)):
            (directory := Path(root, split)).mkdir()
            for r in records:
                file = Path(shutil.copyfile(r.path, directory / (r.sha256 + Path(r.path).suffix)))
                rows = (
                    f"{classes.index(b.label)} {(b.x1 + b.x2) / 2 / r.width} "
                    f"{(b.y1 + b.y2) / 2 / r.height} {(b.x2 - b.x1) / r.width} "
                    f"{(b.y2 - b.y1) / r.height}\n"
                    for b in r.boxes or ()
                )
                file.with_suffix(".txt").write_text("".join(rows))
        data = Path(root, "data.yaml")
        data.write_text(f"path: {root}\ntrain: train\nval: val\nnames: {classes}\n")
        model, core_count = YOLO(start), get_usable_core_count()
        model.add_callback("on_train_start", lambda _: torch.set_num_threads(core_count))
        model.train(data=data, imgsz=320, time=minutes / 60, project=root, plots=False, amp=False)
        return Path(shutil.copyfile(model.trainer.last.with_name("best.pt"), weights_file))
