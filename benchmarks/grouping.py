"""How well related images are grouped by content alone: every file is renamed at random first."""

import random
import re
import shutil
import tempfile
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence
from itertools import combinations, pairwise
from pathlib import Path

from firemlops.core.files import compute_file_sha256
from firemlops.core.images import find_images
from firemlops.data.formats.capture_metadata import parse_original_name
from firemlops.data.importing.samples import ScanOptions
from firemlops.workspace.datasets.catalog import load_catalog
from firemlops.workspace.datasets.ingest import import_dataset
from firemlops.workspace.scaffold import create_workspace

Pairs = list[tuple[Path, Path]]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("frames", type=Path, help="video frames named Frame_No<n>_video_<v>")
    parser.add_argument("copies", type=Path, help="Roboflow copies named <photo>.rf.<hash>")
    parser.add_argument("mixed", type=Path, help="any dataset of many scenes")


def run_benchmark(options: Namespace) -> None:
    frames, copies, mixed = map(find_images, (options.frames, options.copies, options.mixed))
    joint_groups = compute_groups([*frames, *copies, *mixed])
    for title, get_groups in {"alone": compute_groups, "together": lambda _: joint_groups}.items():
        groups = get_groups(mixed)
        sizes = Counter(groups[image] for image in mixed)
        adjacent = format_grouped_pairs(list_adjacent_frames(frames), get_groups(frames))
        copied = format_grouped_pairs(list_copy_pairs(copies), get_groups(copies))
        print(
            f"Imported {title}: adjacent frames {adjacent}, copies {copied}; the mixed set has "
            f"{len(sizes)} groups, the largest {max(sizes.values()) / len(mixed):.1%} of it"
        )


def compute_groups(images: Sequence[Path]) -> dict[Path, str]:
    with tempfile.TemporaryDirectory() as directory:
        (source := Path(directory, "images")).mkdir()
        for image in images:
            shutil.copyfile(image, source / f"{random.getrandbits(64):x}{image.suffix}")
        workspace = create_workspace(Path(directory, "workspace"), "cpu")
        import_dataset(workspace, source, None, ScanOptions(negatives=True), keep_splits=False)
        group_by_hash = {record.sha256: record.group for record in load_catalog(workspace)}
    return {image: group_by_hash[compute_file_sha256(image)] for image in images}


def list_adjacent_frames(images: Sequence[Path]) -> Pairs:
    matches = ((re.search(r"No(\d+)_video_(\d+)", image.name), image) for image in images)
    frames = sorted((int(match[2]), int(match[1]), image) for match, image in matches if match)
    return [(first[2], second[2]) for first, second in pairwise(frames) if first[0] == second[0]]


def list_copy_pairs(images: Sequence[Path]) -> Pairs:
    originals = {image: parse_original_name(image.name) for image in images}
    return [pair for pair in combinations(images, 2) if originals[pair[0]] == originals[pair[1]]]


def format_grouped_pairs(pairs: Pairs, groups: dict[Path, str]) -> str:
    grouped_count = sum(groups[first] == groups[second] for first, second in pairs)
    return f"{grouped_count} of {len(pairs)} ({grouped_count / len(pairs):.1%})"
