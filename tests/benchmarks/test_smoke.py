"""Every benchmark loads, and those that need no server run on synthetic images."""

import re
from importlib import import_module

import pytest
from helpers import CHECKOUT

from benchmarks.__main__ import BENCHMARKS, main
from firemlops.demo.synthetic_images import draw_scenes


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("benchmark-data")
    for split, seeds in {"train": range(24), "val": range(30, 42), "test": range(50, 66)}.items():
        draw_scenes(directory, split, seeds, 0.3)
    return directory


def read_table_rows(capsys):
    lines = (line for line in capsys.readouterr().out.splitlines() if line.startswith("| "))
    return [line.strip("| ").split(" | ") for line in lines][2:]


def test_the_makefile_has_a_target_for_each_benchmark():
    names = re.findall(r"^\t\$\(BENCH\) (\w+)", (CHECKOUT / "Makefile").read_text(), re.M)
    assert sorted(names) == sorted(BENCHMARKS)


@pytest.mark.slow
@pytest.mark.parametrize("name", BENCHMARKS)
def test_each_benchmark_loads_and_lists_its_arguments(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert f"usage: python -m benchmarks {name}" in capsys.readouterr().out
    assert callable(import_module(f"benchmarks.{name}").run_benchmark)


@pytest.mark.slow
def test_accuracy_trains_a_model_that_decoding_can_score(dataset, tmp_path, capsys):
    options = [
        "--preset",
        "demo",
        "--teacher",
        "spark",
        "--epochs",
        "1",
        "--teacher-epochs",
        "1",
        "--seeds",
        "1",
    ]
    main(["accuracy", str(dataset), *options, "--out", str(tmp_path)])
    rows = read_table_rows(capsys)
    assert [row[0] for row in rows] == ["Teacher", "Alone, seed 0", "Distilled, seed 0"]
    assert all(0 <= float(row[1].split()[0]) <= 1 for row in rows)

    main(["decoding", str(tmp_path / "alone-0.onnx"), str(dataset), "--sides", "640"])
    assert [row[:2] for row in read_table_rows(capsys)] == [["640", "Full"], ["640", "Reduced"]]
