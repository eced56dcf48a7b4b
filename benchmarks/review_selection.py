"""Replays review on a labelled dataset: its train labels are hidden, then given as verdicts.

Every training of one comparison takes the same number of steps.
"""

import statistics
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.experiment import add_experiment_arguments, load_ember_params, open_experiment
from benchmarks.label_errors import measure_label_error_recall
from benchmarks.review_replay import BATCH_SIZE, EPOCH_COUNT, FIXED_RECALL, ReviewReplay
from benchmarks.selection_strategies import DEFAULT_STRATEGIES, STRATEGIES
from benchmarks.tables import print_table

PARTS = ("labels", "look-alikes", "label-errors")
INITIAL_LABEL_COUNT, HARD_NEGATIVE_BUDGET = 200, 50
Rows = Iterator[tuple[Any, float]]


def add_arguments(parser: ArgumentParser) -> None:
    add_experiment_arguments(parser)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--picks", nargs="+", choices=STRATEGIES, default=DEFAULT_STRATEGIES)
    parser.add_argument("--budgets", nargs="+", type=int, default=[0, 200, 400, 800])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--split", choices=("val", "test"), default="test", help="to score on")
    parser.add_argument("--imgsz", type=int, default=192)
    parser.add_argument("--steps", type=int, default=240)
    parser.add_argument("--hard-repeats", type=int, help="overrides the preset's")


def run_benchmark(options: Namespace) -> None:
    params = load_ember_params()
    hard_repeats = options.hard_repeats or params.train.hard_repeats
    params = params.with_overrides(
        train={"imgsz": options.imgsz, "batch": BATCH_SIZE, "hard_repeats": hard_repeats},
        student={"epochs": EPOCH_COUNT},
    )
    measurements = {
        "labels": ("AP50", lambda replay: measure_ap50(replay, options.picks, options.budgets)),
        "look-alikes": (
            f"False alarms at image recall {FIXED_RECALL}",
            lambda replay: measure_false_alarms(replay, options.picks),
        ),
        "label-errors": ("Corrupted images in the top 10%", measure_label_error_recall),
    }
    output_directory = options.out or Path("outputs", f"active-{options.data.name}")
    with open_experiment(options.data, output_directory) as experiment:
        scored = experiment.test if options.split == "test" else experiment.data.val
        for part in options.parts:
            (title, measure), results = measurements[part], defaultdict(list)
            for seed in options.seeds:
                for key, value in measure(
                    ReviewReplay(experiment, params, scored, seed, options.steps)
                ):
                    results[key].append(value)
            rows = [
                [
                    ", ".join(map(str, key)),
                    *(f"{x:.3f}" for x in (statistics.fmean(values), *values)),
                ]
                for key, values in results.items()
            ]
            print_table([title, "Mean", *(f"Seed {seed}" for seed in options.seeds)], rows)
            if part == "labels":
                plot_curves(results, options.split, output_directory / "labels.svg")


def measure_ap50(replay: ReviewReplay, strategies: Sequence[str], budgets: Sequence[int]) -> Rows:
    records = replay.shuffle_records(replay.experiment.data.train)
    labelled, pool = records[:INITIAL_LABEL_COUNT], records[INITIAL_LABEL_COUNT:]
    base = replay.train_model(labelled, None, replay.step_count // 2)
    for name in strategies:
        for budget in budgets:
            selected = STRATEGIES[name](replay, base, labelled, pool, budget)
            reviewed = replay.apply_verdicts(base, selected)
            model = replay.train_model(labelled + reviewed, base, replay.step_count)
            yield (name, budget), replay.score_model(model)["ap50"]


def measure_false_alarms(replay: ReviewReplay, strategies: Sequence[str]) -> Rows:
    """The pool holds every negative, and as many positives, so that an alarm may be either."""
    records = replay.shuffle_records(replay.experiment.data.train)
    negatives, positives = [r for r in records if not r.boxes], [r for r in records if r.boxes]
    labelled, pool = positives[len(negatives) :], negatives + positives[: len(negatives)]
    base = replay.train_model(labelled, None, 2 * replay.step_count)
    yield ("Before",), replay.score_model(base)["alarms"]
    selections = {
        name: STRATEGIES[name](replay, base, labelled, pool, HARD_NEGATIVE_BUDGET)
        for name in strategies
    }
    for name, selected in ({"No review": []} | selections).items():
        reviewed = replay.apply_verdicts(base, selected)
        model = replay.train_model(labelled + reviewed, base, replay.step_count // 2)
        yield (name,), replay.score_model(model)["alarms"]


def plot_curves(curves: dict[Any, list[float]], split: str, file: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    axes = (figure := Figure((5.5, 3.4), layout="constrained")).subplots()
    for name in dict.fromkeys(name for name, _ in curves):
        points = {budget: runs for (other, budget), runs in curves.items() if other == name}
        budgets, runs = list(points), points.values()
        axes.plot(budgets, list(map(statistics.fmean, runs)), "o-", label=name)
        axes.fill_between(budgets, list(map(min, runs)), list(map(max, runs)), alpha=0.15)
    axes.set(
        xlabel=f"Images reviewed, after {INITIAL_LABEL_COUNT} labelled", ylabel=f"AP50 on {split}"
    )
    axes.legend(title="Mean and range of the seeds")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, metadata={"Date": None, "Creator": None})
