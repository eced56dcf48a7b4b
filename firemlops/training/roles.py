"""Trains the teacher or the student that the settings describe."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from firemlops.data.catalog.records import Record
from firemlops.models.lineage import Lineage
from firemlops.models.network import Network
from firemlops.training.checkpoint import Checkpoint
from firemlops.training.hardware import choose_device
from firemlops.training.job import Job, TrainingData, create_job
from firemlops.training.launch import train
from firemlops.training.progress import EpochResult, log_progress
from firemlops.training.pseudo_labels import create_pseudo_labels
from firemlops.training.settings import RoleSettings, StudentSettings
from firemlops.training.teachers import Teacher


def train_role(
    settings: RoleSettings,
    data: TrainingData,
    teacher: Teacher | None = None,
    checkpoint: Checkpoint | None = None,
) -> tuple[Network | None, list[EpochResult]]:
    """The network and each epoch's result. The network is None for `teacher.model: none`."""
    section = settings.model
    if section.model is None:
        return None, []
    if min_score := isinstance(section, StudentSettings) and section.pseudo_labels:
        assert teacher is not None
        device = torch.device(choose_device(settings.train.device))
        frames = list(
            create_pseudo_labels(teacher, data.pool, data.root, settings.classes, min_score, device)
        )
        log_progress(f"The teacher labelled {len(frames)} of the pool's {len(data.pool)} frames.")
        data = replace(data, train=[*data.train, *frames])
    data = replace(data, train=repeat_hard_examples(data.train, settings.train.hard_repeats))
    job = replace(create_job(settings, data, teacher), checkpoint=checkpoint)
    network, history = (
        train(job, settings.role) if job.recipe.epochs else (job.create_initial_network(), [])
    )
    network.lineage = _compute_lineage(job, teacher if min_score else job.teacher)
    return network, history


def repeat_hard_examples(records: Sequence[Record], times: int) -> list[Record]:
    return [*records, *[record for record in records if record.hard] * (times - 1)]


def _compute_lineage(job: Job, teacher: Teacher | None) -> Lineage:
    inherited = (source.lineage.images for source in (job.start, teacher) if source)
    images = {record.sha256 for record in job.data.train if job.recipe.epochs}.union(*inherited)
    return Lineage(sorted(images), teacher.spec.name if teacher else None, job.parent)
