"""The training loop: repeatability, resuming, DDP, memory and time limits."""

import json
import shutil
from dataclasses import dataclass, replace

import pytest
import torch
from helpers import CLASSES, build_untrained_network, read_file_tree, read_split_records
from torch import distributed

from firemlops.core.progress import EVENTS_VARIABLE
from firemlops.errors import UserError
from firemlops.models import zoo
from firemlops.training.checkpoint import Checkpoint
from firemlops.training.job import Job, TrainingData, create_job
from firemlops.training.launch import train
from firemlops.training.settings import RoleSettings, StudentSettings, TrainSettings

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data(scenes, tmp_path_factory):
    directory = shutil.copytree(scenes, tmp_path_factory.mktemp("training") / "scenes")
    padded = next((directory / "images" / "val").iterdir())
    padded.write_bytes(padded.read_bytes() + b"trailing bytes that a loader must not repair")
    records = read_split_records(directory, "val")
    return TrainingData(directory, records, records)


@pytest.fixture
def small_data(data):
    """One image more than a batch, so that the last batch has a single image."""
    return replace(data, train=data.train[:17], val=data.val[:4])


def build_job(data, teacher=None, batch=None, seed=0, **student):
    train_settings = TrainSettings(imgsz=64, device="cpu", batch=batch, seed=seed)
    section = StudentSettings(**{"epochs": 1} | student)
    return create_job(RoleSettings("student", CLASSES, train_settings, section), data, teacher)


def have_equal_weights(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


class InterruptingCheckpoint(Checkpoint):
    def write(self, state):
        super().write(state)
        raise KeyboardInterrupt


def interrupt_after_first_epoch(job, path):
    with pytest.raises(KeyboardInterrupt):
        train(replace(job, checkpoint=InterruptingCheckpoint(path, "inputs")), "test")


def test_training_repeats_exactly_and_changes_no_data_or_thread_count(small_data):
    files_before, thread_count = read_file_tree(small_data.root), torch.get_num_threads()
    first, second, reseeded, distilled = (
        train(build_job(small_data, **options), "test")[0]
        for options in ({}, {}, {"seed": 1}, {"teacher": build_untrained_network("ember")})
    )
    assert (read_file_tree(small_data.root), torch.get_num_threads()) == (
        files_before,
        thread_count,
    )
    assert have_equal_weights(first, second)
    assert not have_equal_weights(first, reseeded) and not have_equal_weights(first, distilled)
    initial = build_job(small_data).create_initial_network()
    assert have_equal_weights(first.backbone.first, initial.backbone.first)  # the frozen stem


@pytest.mark.parametrize("name", [*zoo.DETECTORS, "yolo26n"])
def test_each_detector_trains_by_its_recipe_and_resumes(name, small_data, tmp_path):
    job = build_job(small_data, build_untrained_network("ember"), model=name, epochs=2)
    interrupt_after_first_epoch(job, path := tmp_path / "checkpoint.pt")
    saved = Checkpoint(path, "inputs").read()
    # Were epoch 1 run again, this checkpoint would interrupt it.
    _, history = train(replace(job, checkpoint=InterruptingCheckpoint(path, "inputs")), "test")
    assert [vars(history[0])] == saved["history"]
    assert (len(history), history[1].steps) == (2, 2 * history[0].steps)


@pytest.mark.parametrize("name", ["spark", "rep-smoke"])  # AdamW and SGD
def test_a_resumed_training_equals_an_uninterrupted_one(name, small_data, tmp_path):
    job = build_job(small_data, model=name, epochs=3)
    interrupt_after_first_epoch(job, path := tmp_path / "checkpoint.pt")
    resumed, history = train(replace(job, checkpoint=Checkpoint(path, "inputs")), "test")
    expected, expected_history = train(job, "test")
    assert history == expected_history and have_equal_weights(resumed, expected)


def test_two_processes_share_each_batch_and_resume(data, tmp_path, capfd):
    job = build_job(data, build_untrained_network("ember"), batch=8, epochs=3, minutes=60)
    interrupt_after_first_epoch(job, path := tmp_path / "checkpoint.pt")
    job = replace(job, checkpoint=Checkpoint(path, "inputs"), processes=2)
    network, history = train(job, "test")
    output = capfd.readouterr().err
    assert output.count("resumes after epoch 1") == output.count("on cpu x2  epoch 3/3") == 1
    # Without a shard each, an epoch of half batches would take twice the steps.
    assert [epoch.steps for epoch in history] == [5, 10, 15]
    assert history[-1].val_ap50 > history[0].val_ap50
    assert all(values.isfinite().all() for values in network.state_dict().values())


@dataclass(frozen=True)
class MemoryLimitedJob(Job):
    """The last rank runs out of memory in a forward pass of more than `max_images`."""

    max_images: int = 2
    error: Exception | None = None

    def create_initial_network(self):
        network = super().create_initial_network()
        network.model.register_forward_pre_hook(self.check_memory)
        return network

    def check_memory(self, model, inputs):
        is_last_rank = not distributed.is_initialized() or distributed.get_rank() == 1
        if is_last_rank and len(inputs[0]) > self.max_images:
            raise self.error or torch.OutOfMemoryError("CUDA out of memory")


@pytest.mark.parametrize(
    ("processes", "error"), [(1, None), (1, RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")), (2, None)]
)
def test_running_out_of_memory_halves_the_forward_pass(processes, error, small_data, capfd):
    job = replace(build_job(small_data, batch=8), processes=processes)
    _, history = train(MemoryLimitedJob(**vars(job), error=error), "test")
    assert "continues with 2 images for each GPU" in capfd.readouterr().err
    assert history[0].steps == 3  # the optimiser's batch is still 8


def test_an_error_that_halving_cannot_fix_ends_the_training(small_data):
    fields = vars(build_job(small_data, batch=2))
    with pytest.raises(UserError, match=r"does not fit.*train\.imgsz \(64\)"):
        train(MemoryLimitedJob(**fields, max_images=0), "test")
    with pytest.raises(RuntimeError, match="another fault"):
        train(MemoryLimitedJob(**fields, max_images=1, error=RuntimeError("another fault")), "test")


def test_a_diverging_loss_gets_a_message(small_data):
    with pytest.raises(UserError, match="loss is not finite: lower its lr"):
        train(build_job(small_data, batch=4, lr=1e30), "test")


def test_a_time_limit_ends_the_training_with_a_model(data):
    network, history = train(build_job(data, epochs=1000, minutes=1e-6), "test")
    assert [epoch.steps for epoch in history] == [1] and network.spec.name == "spark"


def test_each_step_and_epoch_is_reported(small_data, tmp_path, monkeypatch):
    monkeypatch.setenv(EVENTS_VARIABLE, str(path := tmp_path / "events.jsonl"))
    train(build_job(small_data, epochs=2), "test")
    events = [json.loads(line) for line in path.read_text().splitlines()]
    assert [e["fraction"] for e in events if "fraction" in e] == [0.25, 0.5, 0.75, 1]
    assert events[-1]["detail"].startswith("epoch 2/2, val AP50 ")
