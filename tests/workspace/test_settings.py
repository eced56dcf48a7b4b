import re
import subprocess
import sys
import tomllib

import pytest
from helpers import CHECKOUT

from firemlops.core.yaml_files import read_yaml
from firemlops.errors import UserError
from firemlops.workspace import Workspace
from firemlops.workspace.scaffold import change_params, create_workspace, load_preset_params
from firemlops.workspace.settings import Params, load_params
from firemlops.workspace.templates import TEMPLATE_FILES

SHIPPED_TEXT = (CHECKOUT / "params.yaml").read_text()


def load_text(directory, text):
    (directory / "params.yaml").write_text(text)
    return load_params(directory / "params.yaml")


def test_the_defaults_equal_the_shipped_file_which_lists_every_key():
    assert Params().to_document() == read_yaml(CHECKOUT / "params.yaml")


@pytest.mark.parametrize("text", ["format: 3", "format: '3'\ntrain:\ngate: {}", "train: {seed: 0}"])
def test_a_missing_or_empty_section_is_its_default(text, tmp_path):
    assert load_text(tmp_path, text) == load_params(CHECKOUT / "params.yaml")


def test_a_missing_key_is_the_default_of_its_own_section(tmp_path):
    params = load_text(tmp_path, "format: 3\nteacher: {lr: 0.1}\nstudent: {lr: 0.2}")
    assert params == Params().with_overrides(teacher={"lr": 0.1}, student={"lr": 0.2})
    assert (params.teacher.epochs, params.student.epochs) == (8, 24)


def test_a_gate_rule_applies_only_to_the_metrics_that_it_lists(tmp_path):
    gate = load_text(tmp_path, "gate: {floors: {f1: 0.5}}").gate
    assert (gate.floors, gate.ceilings) == ({"f1": 0.5}, Params().gate.ceilings)


def test_change_params_adds_missing_sections_and_keys(tmp_path):
    load_text(tmp_path, "format: 3  # kept\ntrain:")
    changes = {"train": {"seed": 4}, "gate": {"slices": []}}
    change_params(workspace := Workspace(tmp_path), changes)
    assert workspace.params == Params().with_overrides(**changes)
    assert "# kept" in workspace.params_file.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["demo", "cpu", "gpu"])
def test_a_preset_loads_and_explains_every_value(preset, tmp_path):
    workspace = create_workspace(tmp_path, preset)
    assert workspace.params == load_preset_params(preset)
    lines = (tmp_path / "params.yaml").read_text().splitlines()
    assert [line for line in lines if re.match(r"\s*\w+: \S", line) and "#" not in line] == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  imgsz:", "  imgsize:", "unknown key 'train.imgsize' (did you mean 'train.imgsz'?)"),
        ("registry:", "extra: 1\nregistry:", "unknown key 'extra'"),
        ("    fps:", "    speed:", "unknown key 'gate.floors.speed'"),
        ("imgsz: 320", "imgsz: 333", "train.imgsz is 333"),
        ("fps: 25", "fps: .nan", "gate.floors.fps is nan"),
        ("  seed: 0", "  seed: 0\n  seed: 1", "duplicate key"),
        ("format: 3", "format: 2", "format is 2, but this release of firemlops reads format 3"),
        ("format: 3", "format: 4\nnew: 1", "format is 4"),
        ("\nreview:", "\nreveiw:", "unknown key 'reveiw' (did you mean 'review'?)"),
        (SHIPPED_TEXT, "gate: {min_case: 3}", "(did you mean 'gate.min_cases'?)"),
        ("[fire, smoke]", "[fire, Fire]", "names must differ"),
        ("[fire, smoke]", "[fire", "not valid YAML"),
        ("batch: auto", "batch: automatic", "train.batch is 'automatic'"),
        ("0 2 * * *", "0 25 * * *", "not a cron line"),
        ("0 2 * * *", "0 2 31 2 *", "night.schedule is '0 2 31 2 *'"),
        ("0 2 * * *", "nightly", "write five cron fields"),
        ("timezone: UTC", "timezone: Lisbon", "not a time zone"),
        ("webhook: none", "webhook: https://chat.invalid/secret", "night.webhook: Value error"),
        ("pseudo_labels: none", "pseudo_labels: 0", "student.pseudo_labels is 0"),
        (
            "small_miss_rate: 0.9",
            "small_miss_rate: 70",
            "small_miss_rate is 70, but must be from 0",
        ),
        ("slices: [class,", "slices: [colour,", "gate.slices.0 is 'colour'"),
        (SHIPPED_TEXT, "", "the file must"),
    ],
    ids=range(22),
)
def test_an_invalid_setting_is_named(old, new, message, tmp_path):
    assert old in SHIPPED_TEXT
    path = tmp_path / "params.yaml"
    path.write_text(SHIPPED_TEXT.replace(old, new))
    with pytest.raises(UserError, match=re.escape(message)) as error:
        load_params(path)
    assert str(path) in str(error.value) and "secret" not in str(error.value)


CRON_LINES = [
    *("0 2 * * *", "59 23 * * *", "60 2 * * *", "0 24 * * *", "*/15 22-2 * * mon-fri"),
    *("0 2 L * *", "0 2 LW * *", "0 2 15W * *", "0 2 ? * *", "0 2 * * 5L", "0 2 * * L5"),
    *("0 2 * * 1#2", "0 2 * * 1#9", "R 2 * * *", "H 2 * * *", "*/0 2 * * *", "0 2 29 2 *"),
]


@pytest.mark.slow
@pytest.mark.parametrize("line", CRON_LINES)
def test_a_cron_line_loads_exactly_when_prefect_accepts_it(line, tmp_path):
    from prefect.client.schemas.schedules import CronSchedule

    (path := tmp_path / "params.yaml").write_text(SHIPPED_TEXT.replace("0 2 * * *", f'"{line}"'))
    try:
        CronSchedule(cron=line)
    except ValueError:
        with pytest.raises(UserError, match=r"night\.schedule .* not a cron line that Prefect"):
            load_params(path)
    else:
        assert load_params(path).night.schedule == line


@pytest.mark.slow
def test_validating_a_cron_line_does_not_import_prefect(tmp_path):
    (path := tmp_path / "params.yaml").write_text(SHIPPED_TEXT.replace("0 2 * * *", "0 2 L * *"))
    code = (
        "import sys, pathlib, firemlops.workspace.settings as settings; "
        "params = settings.load_params(pathlib.Path(sys.argv[1])); "
        "print(params.night.schedule, 'prefect' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path]) == b"0 2 L * * False\n"


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_text(SHIPPED_TEXT, encoding="utf-8-sig", newline="\r\n")
    assert load_params(path) == load_params(CHECKOUT / "params.yaml")


def test_the_wheel_ships_every_file_that_init_copies():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    shipped = project["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    assert shipped == {name: f"firemlops/template/{name}" for name in TEMPLATE_FILES}
