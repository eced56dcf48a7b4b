"""How often the gate passes a model that is truly 5 AP50 points worse, as good, or 5 better.

Two students that differ only in their seed give the disagreement between two trainings. The
population holds each scene group of the split twice. Where one model has the first student's
detections the other has the second's, and on the duplicate group they swap, so the two are exactly
as good in every metric. One is then degraded by the required gap: on some groups with fire, a
one-epoch model's detections replace its own. A trial samples a test set from that population,
group by group, and applies the gate to the pair.
"""

from argparse import ArgumentParser, Namespace
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy.stats import binomtest
from tqdm import trange

from benchmarks.experiment import (
    Experiment,
    add_experiment_arguments,
    load_ember_params,
    open_experiment,
)
from benchmarks.tables import print_table
from firemlops import Detector
from firemlops.data.catalog.records import Record
from firemlops.evaluation.curves import compute_curves_by_class
from firemlops.evaluation.gate import find_gate_violations
from firemlops.evaluation.matching import ImageResult, detect_and_match
from firemlops.evaluation.metrics import Scores, score_slices, summarise_scores
from firemlops.evaluation.paired import compute_paired_differences
from firemlops.evaluation.settings import LIMIT_RULES, GateSettings
from firemlops.evaluation.support import SUPPORT_KIND_BY_METRIC, count_support
from firemlops.workspace.settings import Params, load_params
from firemlops.workspace.templates import TEMPLATE_DIRECTORY

Results = list[ImageResult]
AP50_GAP, GAP_TOLERANCE, EXTRA_ALARM_FRACTION, SEED_COUNT = 0.05, 0.002, 0.1, 3


def add_arguments(parser: ArgumentParser) -> None:
    add_experiment_arguments(parser)
    parser.add_argument("--split", choices=("val", "test"), default="test", help="the population")
    parser.add_argument("--trials", type=int, default=500)
    default_params = [TEMPLATE_DIRECTORY / "params.yaml"]
    parser.add_argument("--params", type=Path, nargs="+", default=default_params)


def run_benchmark(options: Namespace) -> None:
    params = load_ember_params()
    output_directory = options.out or Path("outputs", f"gate-{options.data.name}")
    with open_experiment(options.data, output_directory) as experiment:
        records = experiment.test if options.split == "test" else list(experiment.data.val)
        one_epoch = params.with_overrides(train={"seed": 9}, student={"epochs": 1})
        weak = compute_results(experiment, "weak", one_epoch, records)
        seeded = {n: params.with_overrides(train={"seed": n}) for n in range(SEED_COUNT)}
        students = [compute_results(experiment, f"alone-{n}", seeded[n], records) for n in seeded]
    print("AP50, the weak model last:", *(f"{compute_ap50(m):.3f}" for m in [*students, weak]))

    gates = {file: load_accuracy_rules(file) for file in options.params}
    random, pairs = np.random.default_rng(0), list(combinations(students, 2))
    weak = join_with_duplicate(weak, weak)
    failures: dict[tuple[Path, str], list[set[str]]] = defaultdict(list)
    for trial in trange(options.trials, leave=False, disable=None):
        first, second = pairs[trial % len(pairs)]
        one, other = join_with_duplicate(first, second), join_with_duplicate(second, first)
        degraded = degrade_results(other, weak, compute_ap50(one) - AP50_GAP, random)
        models = [one, other, degraded, add_false_alarms(one, random)]
        # Validation refuses a test set with too little support before anything trains.
        sampled = sample_test_set(models, len(experiment.test), random)
        while not has_enough_support(sampled[0], params):
            sampled = sample_test_set(models, len(experiment.test), random)
        good, equal, poor, noisy = (
            score_slices(results, dict.fromkeys(params.classes, 1), params.evaluate.small_area)
            for results in sampled
        )
        scenarios = {
            "5 points worse": (poor, good),
            "Exactly as good": (equal, good),
            "5 points better": (good, poor),
            f"The same, with {EXTRA_ALARM_FRACTION:.0%} more false alarms": (noisy, poor),
        }
        for (file, rules), (scenario, pair) in product(gates.items(), scenarios.items()):
            failures[file, scenario].append(find_failed_keys(*pair, rules))
    rows = [[file.name, name, *format_trials(trials)] for (file, name), trials in failures.items()]
    print_table(["Gate", "The candidate is truly", "It passes", "Refused by"], rows)


def load_accuracy_rules(params_file: Path) -> GateSettings:
    """Every rule but those of speed and size, which do not depend on the test images."""
    params = load_params(params_file)
    limits = {
        rule: {k: v for k, v in params.gate.get_limits(rule).items() if k in SUPPORT_KIND_BY_METRIC}
        for rule in LIMIT_RULES
    }
    return params.with_overrides(gate=limits | {"max_slowdown": None}).gate


def compute_results(
    experiment: Experiment, name: str, params: Params, records: list[Record]
) -> Results:
    """Scores are multiples of the model's thresholds, so that two models' results can be mixed."""
    experiment.score_network(name, experiment.train_network(name, params), params)
    detector, results = Detector(experiment.get_onnx_path(name)), []
    for result in detect_and_match(detector, records, experiment.data.root):
        relative_scores = result.detections.compute_relative_scores(detector.thresholds)
        thresholds = [detector.thresholds[box.label] for box in result.record.boxes or ()]
        detections = replace(result.detections, scores=relative_scores)
        matched_scores = result.matched_scores / thresholds
        results.append(replace(result, detections=detections, matched_scores=matched_scores))
    return results


def compute_ap50(results: Results) -> float:
    return float(np.mean(list(compute_curves_by_class(results).values())))


def set_group(result: ImageResult, group: str) -> ImageResult:
    return replace(result, record=result.record.model_copy(update={"group": group}))


def join_with_duplicate(first: Results, second: Results) -> Results:
    return first + [set_group(result, f"twin of {result.record.group}") for result in second]


def degrade_results(model: Results, weak: Results, target: float, random: Generator) -> Results:
    """Negatives keep their detections, so the false-alarm rate does not change."""
    for group in random.permutation(sorted({r.record.group for r in model if r.record.boxes})):
        mixed = [
            weaker if result.record.group == group and result.record.boxes else result
            for result, weaker in zip(model, weak, strict=True)
        ]
        if abs((ap50 := compute_ap50(mixed)) - target) <= GAP_TOLERANCE:
            return mixed
        model = mixed if ap50 > target else model
    raise SystemExit(f"The one-epoch model is too accurate to lower AP50 to {target:.3f}.")


def add_false_alarms(model: Results, random: Generator) -> Results:
    """Raises the best score to the threshold on `EXTRA_ALARM_FRACTION` of the negatives."""
    negatives = [index for index, result in enumerate(model) if not result.record.boxes]
    silent = [i for i in negatives if 0 < model[i].detections.scores.max(initial=0) < 1]
    model = list(model)
    for index in random.choice(silent, round(EXTRA_ALARM_FRACTION * len(negatives)), replace=False):
        detections = model[index].detections
        detections = replace(detections, scores=np.append(1, detections.scores[1:]))
        model[index] = replace(model[index], detections=detections)
    return model


def sample_test_set(models: list[Results], image_count: int, random: Generator) -> list[Results]:
    """Samples whole groups with replacement. A group that is sampled twice counts as two."""
    indices_by_group = defaultdict(list)
    for index, result in enumerate(models[0]):
        indices_by_group[result.record.group].append(index)
    groups, sampled = list(indices_by_group.values()), list[tuple[int, str]]()
    while len(sampled) < image_count:
        sampled += [(index, str(len(sampled))) for index in groups[random.integers(len(groups))]]
    return [[set_group(model[i], group) for i, group in sampled[:image_count]] for model in models]


def has_enough_support(test: Results, params: Params) -> bool:
    support = count_support([r.record for r in test], params.classes, params.evaluate.small_area)
    kinds = filter(None, map(SUPPORT_KIND_BY_METRIC.get, params.gate.metrics))
    return all(support[kind] >= params.gate.min_cases for kind in kinds)


def find_failed_keys(candidate: Scores, champion: Scores, rules: GateSettings) -> set[str]:
    differences = compute_paired_differences(candidate, champion, rules)
    metrics = summarise_scores(candidate), summarise_scores(champion)
    violations = find_gate_violations(*metrics, rules, differences)
    return {violation.message.rpartition("(")[2].rstrip(")") for violation in violations}


def format_trials(failed_keys_by_trial: list[set[str]]) -> list[str]:
    trial_count = len(failed_keys_by_trial)
    pass_count = sum(not keys for keys in failed_keys_by_trial)
    low, high = binomtest(pass_count, trial_count).proportion_ci()
    causes = Counter(key for keys in failed_keys_by_trial for key in keys).most_common(5)
    return [
        f"{pass_count / trial_count:.1%} ({low:.1%} to {high:.1%})",
        ", ".join(f"`{key}` {count / trial_count:.0%}" for key, count in causes),
    ]
