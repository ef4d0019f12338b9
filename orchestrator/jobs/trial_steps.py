"""Takes a few real steps of a study on a worker, to time them. It stores nothing."""

import statistics
import time
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch

from orchestrator.jobs.job import Workspace
from orchestrator.jobs.reference import reference_backbone
from search_spaces.study import Study
from trainers import registry
from trainers.backbones.pretrained import source_of
from trainers.embed import embed
from trainers.loop import Training
from trainers.recipe import Recipe, is_frozen
from trainers.saved.models import SavedModel
from trainers.worker import Worker

_MOST_STEPS, _MOST_SECONDS = 30, 10
_IMAGES_TO_EMBED = 128


@dataclass(frozen=True)
class Sample:
    """The work that stands for a study."""

    name: str
    # A recipe to train, or else a model to embed with: its own training costs next to nothing.
    work: Recipe | SavedModel


def sample_of(study: Study) -> Sample | None:
    """The first cell that trains a whole network. None if the study runs no network at all."""
    recipes = {cell.name: cell.recipe(next(cell.corners()), 0) for cell in study.cells}
    whole = {name: recipe for name, recipe in recipes.items() if not is_frozen(recipe.settings)}
    models = {name: source_of(recipe.settings) for name, recipe in recipes.items()}
    choices = [*whole.items(), *models.items(), *study.references.items()]
    return next((Sample(n, w) for n, w in choices if isinstance(w, Recipe | SavedModel)), None)


def time_sample(sample: Sample, workspace: Workspace, worker: Worker) -> str:
    """Every rank calls this. It returns the speed in words."""
    registry.allow_plugins_from(workspace.plugin_folder)
    worker = worker.with_common_precision()
    if isinstance(sample.work, Recipe):
        count, seconds = _time_steps(sample.work, workspace, worker)
        speed = sample.work.settings["batch_size"] / seconds
        done = f"{count} of {sample.name}, at {speed:,.0f} images a second"
    else:
        images = next(iter(workspace.data.evaluation.values())).images
        images, began = images.take(np.arange(len(images))[:_IMAGES_TO_EMBED]), time.perf_counter()
        embed(reference_backbone(sample.work, worker), images, worker)
        seconds = time.perf_counter() - began
        done = (
            f"{sample.name}'s model loaded, and embedded {len(images)} images, in {seconds:.1f} s"
        )
    return " ".join([f"{done} on {worker.describe()}.", *worker.notices])


def _time_steps(recipe: Recipe, workspace: Workspace, worker: Worker) -> tuple[int, float]:
    """How many steps were taken, and their median seconds. The first, which compiles, is apart."""
    torch.backends.cudnn.benchmark = not registry.routes_by_group(recipe.settings["adapter"])
    training, ends = Training(recipe, workspace.data, worker), []
    while True:
        # A short epoch begins again.
        with closing(training.begin_epoch(steps := training.epoch_steps)) as batches:
            for number, (images, batch) in zip(steps, batches, strict=True):
                training.step(number, images, batch, training.lr_at(number))
                if worker.device.type == "cuda":
                    torch.cuda.synchronize(worker.device)
                ends.append(time.perf_counter())
                is_enough = len(ends) >= _MOST_STEPS or ends[-1] - ends[0] > _MOST_SECONDS
                if any(enough for (enough,) in worker.from_each_rank(int(is_enough))):
                    return len(ends), statistics.median(np.diff(ends))
