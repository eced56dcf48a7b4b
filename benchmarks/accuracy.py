"""Test scores of the student with and without its teacher, at equal epochs, over several seeds."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from benchmarks.experiment import add_experiment_arguments, open_experiment
from benchmarks.tables import SCORE_TITLES, format_scores, print_table
from firemlops.stages.trials import compute_mean_and_spread
from firemlops.workspace.scaffold import load_preset_params

AVERAGED_METRICS = ("ap50", "ap", "image_f1", "false_alarm_rate", "small_miss_rate")


def add_arguments(parser: ArgumentParser) -> None:
    add_experiment_arguments(parser)
    parser.add_argument("--preset", default="cpu", choices=("demo", "cpu", "gpu"))
    parser.add_argument("--teacher", help="overrides the preset's")
    parser.add_argument("--student", help="overrides the preset's")
    parser.add_argument("--epochs", type=int, help="overrides the student's")
    parser.add_argument("--teacher-epochs", type=int, help="overrides the teacher's")
    parser.add_argument("--seeds", type=int, default=3, help="all seeds share one teacher")


def run_benchmark(options: Namespace) -> None:
    params = load_preset_params(options.preset)
    models = options.teacher or params.teacher.model, options.student or params.student.model
    epochs = (
        options.teacher_epochs or params.teacher.epochs,
        options.epochs or params.student.epochs,
    )
    params = params.with_overrides(
        teacher={"model": models[0], "epochs": epochs[0]},
        student={"model": models[1], "epochs": epochs[1]},
    )
    parts = [options.data.name, options.preset, *(Path(str(x)).name for x in (*models, *epochs))]
    output_directory = options.out or Path("outputs", "-".join(["accuracy", *parts]))
    with open_experiment(options.data, output_directory) as experiment:
        teacher = experiment.train_network("teacher", params, "teacher")
        rows = [["Teacher", *format_scores(experiment.score_network("teacher", teacher, params))]]
        for method, used_teacher in (("alone", None), ("distilled", teacher)):
            runs = []
            for seed in range(options.seeds):
                seeded, name = params.with_overrides(train={"seed": seed}), f"{method}-{seed}"
                student = experiment.train_network(name, seeded, "student", used_teacher)
                runs.append(experiment.score_network(name, student, seeded))
                rows.append([f"{method.title()}, seed {seed}", *format_scores(runs[-1])])
            mean, spread = compute_mean_and_spread(runs).values()
            if options.seeds > 1:
                cells = (
                    f"{mean[key]:.3f} ± {spread[key]:.3f}" if spread[key] is not None else "no case"
                    for key in AVERAGED_METRICS
                )
                rows.append([f"{method.title()}, mean", *cells])
    print_table(["Model", *SCORE_TITLES], rows)
