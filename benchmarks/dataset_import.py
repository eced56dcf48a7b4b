"""Import, grouping and validation of a YOLO and a VOC dataset, against FiftyOne.

The two tools alternate, each in new processes on an empty store. FiftyOne imports, computes
metadata and searches for near-duplicates with the network and input size that firemlops uses. Its
database server is already running. firemlops also copies the images, and adds them to DVC.
"""

import statistics
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from benchmarks.commands import FIREMLOPS, measure_command, run_firemlops
from firemlops.review.mongod import run_mongod


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("yolo", type=Path, help="with a data.yaml")
    parser.add_argument("voc", type=Path, help="with images/, and XML files in one directory")
    parser.add_argument("--rounds", type=int, default=5)


def run_benchmark(options: Namespace) -> None:
    run_firemlops("prefetch")
    rounds = []
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as directory:
            paths = (options.yolo, options.voc, Path(directory))
            rounds.append({"firemlops": time_firemlops(*paths), "FiftyOne": time_fiftyone(*paths)})
    for tool in rounds[0]:
        times = [seconds_by_tool[tool] for seconds_by_tool in rounds]
        print(f"{tool}: {statistics.median(times):.1f} s ({min(times):.1f} to {max(times):.1f})")


def time_firemlops(yolo: Path, voc: Path, directory: Path) -> float:
    run_firemlops("init", workspace := directory / "workspace")
    commands = (("import", yolo), ("import", voc), ("validate",))
    return sum(measure_command(FIREMLOPS, "-C", workspace, *each).seconds for each in commands)


def time_fiftyone(yolo: Path, voc: Path, directory: Path) -> float:
    with run_mongod(directory) as uri:
        command = (sys.executable, "-m", __name__, yolo, voc)
        return measure_command(*command, FIFTYONE_DATABASE_URI=uri).seconds


def import_into_fiftyone(yolo: Path, voc: Path) -> None:
    import fiftyone as fo
    import fiftyone.brain
    import timm
    from fiftyone.utils.torch import TorchImageModel, TorchImageModelConfig

    from firemlops.models.backbone import fetch_pretrained_weights
    from firemlops.training.embedding_network import BACKBONE

    fo.config.show_progress_bars = False
    dataset = fo.Dataset()
    for split in ("train", "val", "test"):
        dataset.add_dir(
            yaml_path=str(yolo / "data.yaml"),
            dataset_type=fo.types.YOLOv5Dataset,
            split=split,
            tags=split,
        )
    dataset.add_dir(
        dataset_type=fo.types.VOCDetectionDataset,
        data_path=str(voc / "images"),
        labels_path=str(next(voc.rglob("*.xml")).parent),
    )
    dataset.compute_metadata()
    weights = {"file": fetch_pretrained_weights(BACKBONE)}
    settings = {
        "model": timm.create_model(BACKBONE, True, pretrained_cfg_overlay=weights),
        "image_size": [128, 128],
        "image_mean": [0.485, 0.456, 0.406],
        "image_std": [0.229, 0.224, 0.225],
        "embeddings_layer": "<classifier",
    }
    model = TorchImageModel(TorchImageModelConfig(settings))
    index = fiftyone.brain.compute_near_duplicates(
        dataset, model=model, batch_size=32, skip_failures=False
    )
    print(f"{len(index.duplicate_ids)} near-duplicates in {len(dataset)}", file=sys.stderr)


if __name__ == "__main__":  # the measured child process
    import_into_fiftyone(*map(Path, sys.argv[1:]))
