"""The training loop. It names no method: the recipe's components supply them all."""

from typing import Any

import torch
from torch import Tensor, nn

from trainers.assembly import Assembly
from trainers.component import Batch
from trainers.data.feeder import Feeder
from trainers.data.study_data import StudyData
from trainers.identifiers import derive_seed, random_stream
from trainers.objective import Objective
from trainers.recipe import Recipe
from trainers.worker import Worker

# Reading a loss makes the host wait for the GPU, so there it is done for several steps at once.
_GPU_STEPS_PER_CHECK = 25


class DivergedError(Exception):
    """Training gave numbers that are not finite. The same recipe would do so again."""


class Training:
    """A recipe being trained, an epoch at a time."""

    def __init__(self, recipe: Recipe, data: StudyData, worker: Worker) -> None:
        self.recipe, self.worker = recipe, worker
        self.epoch = 0
        parts, device = Assembly(recipe.settings, data), worker.device

        # Seeded apart, so that cells which differ in their losses start from the same weights.
        worker.seed(derive_seed(recipe.seed, "backbone"))
        self.backbone = parts.backbone_on(device)
        worker.seed(derive_seed(recipe.seed, "objective"))
        self.objective = Objective(*map(parts.build, ("head", "pair_loss", "weighting"))).to(device)
        self._model = nn.ModuleDict({"backbone": self.backbone, "objective": self.objective})

        self._parameters = [p for p in self._model.parameters() if p.requires_grad]
        self._optimizer = parts.build("optimizer").build(self._parameters)
        self._scaler = torch.amp.GradScaler(device.type, enabled=worker.dtype == torch.float16)
        self._schedule = parts.build("schedule")
        self._sampler = parts.build("sampler")
        augmentations = {
            name: parts.build(f"augment.{name}").to(device) for name in recipe.settings["augment"]
        }
        self._feeder = Feeder(data.train, parts.context.image_size, augmentations, worker)
        self._identity = data.train.labels.identity

    def run_epoch(self) -> dict[str, float]:
        """Train one epoch, and return its mean losses and its last learning rate."""
        seed, worker = self.recipe.seed, self.worker
        batches = self._sampler.epoch(self._identity, random_stream(seed, "batches", self.epoch))
        steps_per_check = _GPU_STEPS_PER_CHECK if worker.device.type == "cuda" else 1
        history: list[dict[str, Tensor]] = []
        self._model.train()
        feed = self._feeder.feed(list(batches), (seed, "augment", self.epoch))
        for step, (images, batch) in enumerate(feed, self.epoch * len(batches)):
            lr = self.recipe.settings["optimizer.lr"] * self._schedule.factor(step, len(batches))
            worker.seed(derive_seed(seed, "dropout", step, worker.rank))
            history.append(self._step(images, batch, lr))
            if len(history) % steps_per_check == 0 or len(history) == len(batches):
                self._check_finite(history[-steps_per_check:], step)
        for component in self.objective.components():
            component.after_epoch()
        self.epoch += 1
        means = {key: torch.stack([entry[key] for entry in history]).mean() for key in history[0]}
        return {key: mean.item() for key, mean in means.items()} | {"lr": lr}

    def _step(self, images: Tensor, batch: Batch, lr: float) -> dict[str, Tensor]:
        with self.worker.autocast():
            features = self.worker.gather(self.backbone(images))
        losses = self.objective(features, batch)

        self._optimizer.zero_grad()
        self._scaler.scale(losses["loss"]).backward()
        # BatchNorm's running statistics travel with the gradients, so all workers stay equal.
        gradients = [p.grad for p in self._parameters if p.grad is not None]
        self.worker.average(gradients + _running_statistics(self.backbone))
        self._scaler.unscale_(self._optimizer)
        if (clip_norm := self.recipe.settings["optimizer.clip_norm"]) is not None:
            nn.utils.clip_grad_norm_(self.backbone.parameters(), clip_norm)
        for group in self._optimizer.param_groups:
            group["lr"] = lr
        self._scaler.step(self._optimizer)
        self._scaler.update()

        with torch.no_grad():
            for component in self.objective.components():
                component.after_step(features.detach(), batch)
        return {key: value.detach() for key, value in losses.items()}

    def _check_finite(self, recent: list[dict[str, Tensor]], last_step: int) -> None:
        losses = torch.stack([entry["loss"] for entry in recent])
        if not losses.isfinite().all():
            first = int((~losses.isfinite()).nonzero()[0])
            step = last_step + 1 - len(recent) + first
            raise DivergedError(
                f"the loss became {losses[first].item()} at step {step + 1}, "
                f"in epoch {self.epoch + 1}"
            )

    def state_dict(self) -> dict[str, Any]:
        """All that is needed to go on, with any number of workers. Only tensors and numbers."""
        return {
            "epoch": self.epoch,
            "model": self._model.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch = state["epoch"]
        self._model.load_state_dict(state["model"])
        self._optimizer.load_state_dict(state["optimizer"])
        # Empty unless the earlier epochs ran in float16.
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])


def _running_statistics(network: nn.Module) -> list[Tensor]:
    return [buffer for buffer in network.buffers() if buffer.is_floating_point()]
