"""The training loop of one process."""

import time
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from firemlops.errors import UserError
from firemlops.models.heads.base import Batch
from firemlops.models.network import Network
from firemlops.training import hardware
from firemlops.training.dataset import TrainingDataset, create_loader
from firemlops.training.distributed import DistributedContext
from firemlops.training.image_cache import ImageCache
from firemlops.training.interference import plan_mosaics, write_mosaics
from firemlops.training.job import Job
from firemlops.training.loss import Criterion
from firemlops.training.memory import get_cache_limit_bytes
from firemlops.training.optimizer import create_moving_average, create_optimizer
from firemlops.training.progress import EpochResult, TrainingProgress, log_progress
from firemlops.training.sampler import StepSampler
from firemlops.training.schedule import Schedule
from firemlops.training.teachers import prepare_teacher
from firemlops.training.validation import compute_validation_ap

_MAX_GRADIENT_NORM = 10.0


class Trainer:
    def __init__(
        self, job: Job, title: str, context: DistributedContext, temporary_directory: Path
    ) -> None:
        self.job, self.title, self.context = job, title, context
        self.device = torch.device(hardware.choose_device(job.device))
        self._load_data(temporary_directory)
        torch.manual_seed(job.seed)
        self.network = hardware.move_to_device(job.create_initial_network(), self.device).train()
        for layer in self.network.backbone.get_stem_layers() if job.recipe.freeze_stem else ():
            layer.eval().requires_grad_(False)
        self.optimizer = create_optimizer(self.network, job.recipe)
        self.average: Any = create_moving_average(self.network)
        self.best_network = deepcopy(self.network).cpu().eval()
        teacher = prepare_teacher(job.teacher, self.device) if job.teacher else None
        self.criterion = Criterion(self.network, teacher)
        self.schedule = Schedule(job.recipe, len(self.sampler), job.minutes)
        self.history: list[EpochResult] = []
        self._restore_checkpoint()
        self.model: nn.Module = self.network.model
        if context.world_size > 1:
            self.model = DistributedDataParallel(self.model, find_unused_parameters=True)

    def train(self) -> tuple[Network, list[EpochResult]]:
        """The best network on val, and each epoch's result. Only the main process has them."""
        job, schedule, context = self.job, self.schedule, self.context
        if job.teacher:
            targets = "outputs, cell by cell" if self.criterion.shares_grid else "soft boxes"
            self._log(f"The {self.title} learns from {job.teacher.spec.name}'s {targets}.")
        process_suffix = f" x{context.world_size}" if context.world_size > 1 else ""
        title = f"{self.title} on {self.device.type}{process_suffix}"
        self.start_time = time.monotonic() - schedule.seconds
        with TrainingProgress(title, schedule, context.is_main_process) as progress:
            while not schedule.is_finished:
                loss = self._train_epoch(progress)
                schedule.epoch, schedule.step = schedule.epoch + 1, 0
                if context.is_main_process:
                    self._validate(loss)
                self._update_clock()
                if context.is_main_process:
                    self._save_checkpoint()
                    progress.report_epoch(self.history[-1])
        return self.best_network, self.history

    def _load_data(self, temporary_directory: Path) -> None:
        job, data, context, imgsz = self.job, self.job.data, self.context, self.job.spec.imgsz
        mosaic_count = round(job.recipe.interference * len(data.train))
        mosaics = plan_mosaics(data.train, job.spec.classes, mosaic_count, job.seed)
        records = [*data.train, *write_mosaics(mosaics, data.root, temporary_directory)]
        batch_size = job.get_batch_size(context.world_size)
        micro_batch_size = job.get_micro_batch_size(context.world_size)
        self.sampler = StepSampler(len(records), batch_size, micro_batch_size, job.seed, context)
        worker_count = hardware.choose_worker_count(self.device, context.core_count)
        max_bytes = get_cache_limit_bytes(is_shared=worker_count > 0) // context.world_size
        images = ImageCache(records, data.root, imgsz, max_bytes)
        dataset = TrainingDataset(records, images, job.spec, job.recipe)
        self.loader = create_loader(dataset, self.sampler, worker_count, self.device.type == "cuda")
        if context.is_main_process:
            self.val_images = ImageCache(data.val, data.root, imgsz, max_bytes - images.byte_count)

    def _train_epoch(self, progress: TrainingProgress) -> float:
        """Returns the mean loss. The time limit may end the epoch early."""
        schedule = self.schedule
        self.sampler.epoch = schedule.epoch
        self.sampler.mosaic_probability = 0 if schedule.is_final_phase else self.job.recipe.mosaic
        torch.manual_seed(hash((self.job.seed, schedule.epoch, self.context.rank)))  # for dropout
        total_loss = torch.zeros((), device=self.device)
        for micro_batches in self.loader:
            total_loss += self._train_step(micro_batches)
            schedule.step += 1
            progress.report_step()
            self._update_clock()
            if schedule.is_finished:
                break
        if not total_loss.isfinite():
            raise UserError(f"the {self.title}'s loss is not finite: lower its lr in params.yaml")
        return float(total_loss) / schedule.step

    def _train_step(self, micro_batches: list[Batch]) -> Tensor:
        total_loss = torch.zeros((), device=self.device)
        for batch in micro_batches:
            model, is_last = self.model, batch is micro_batches[-1]
            is_deferred = isinstance(model, DistributedDataParallel) and not is_last
            with model.no_sync() if is_deferred else nullcontext():  # type: ignore[operator]
                loss = self._compute_loss(batch) * len(batch["img"])
                # The recipes' rates are for the sum over the batch, and DDP takes a mean.
                (loss * self.context.world_size).backward()
            total_loss += loss.detach()
        nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM, foreach=True)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * self.schedule.lr_factor
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.average.update_parameters(self.network)
        return total_loss / sum(len(batch["img"]) for batch in micro_batches)

    def _compute_loss(self, batch: Batch) -> Tensor:
        batch = {key: values.to(self.device, non_blocking=True) for key, values in batch.items()}
        batch["img"] = hardware.convert_to_input(batch["img"], self.device)
        with hardware.create_autocast(self.device):
            output = self.model(batch["img"])
        return self.criterion(output, batch, self.schedule.gamma)

    def _update_clock(self) -> None:
        seconds = time.monotonic() - self.start_time
        # Under a time limit, all processes must agree on the rate and on the last step.
        self.schedule.seconds = self.context.broadcast(seconds) if self.job.minutes else seconds

    def _validate(self, loss: float) -> None:
        network, batch_size = self.average.module, self.sampler.micro_batch_size
        ap50, ap = compute_validation_ap(network, self.job.data.val, self.val_images, batch_size)
        rounded = round(loss, 4), round(ap50, 5), round(ap, 5)
        result = EpochResult(self.schedule.epoch, int(self.average.n_averaged), *rounded)
        if all(result.val_ap >= previous.val_ap for previous in self.history):
            self.best_network.load_state_dict(network.state_dict())
        self.history.append(result)

    def _save_checkpoint(self) -> None:
        if self.job.checkpoint and not self.schedule.is_finished:
            state = {name: item.state_dict() for name, item in self._get_stateful_objects().items()}
            state |= {"history": [*map(asdict, self.history)], "seconds": self.schedule.seconds}
            self.job.checkpoint.write(state)

    def _restore_checkpoint(self) -> None:
        if state := self.job.checkpoint and self.job.checkpoint.read():
            for name, item in self._get_stateful_objects().items():
                item.load_state_dict(state[name])
            self.history = [EpochResult(**result) for result in state["history"]]
            self.schedule.epoch, self.schedule.seconds = len(self.history), state["seconds"]
            self._log(f"The {self.title} resumes after epoch {self.schedule.epoch}.")

    def _get_stateful_objects(self) -> dict[str, Any]:
        networks = {"model": self.network, "average": self.average, "best": self.best_network}
        return networks | {"optimizer": self.optimizer}

    def _log(self, message: str) -> None:
        if self.context.is_main_process:
            log_progress(message)
