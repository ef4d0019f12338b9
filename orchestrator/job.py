"""One worker's job: train a recipe up to an epoch, and score it where it has not been scored."""

import io
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from analysis.errors import without_credentials
from analysis.metrics import format_rate
from analysis.protocols.all_pairs import AllPairs
from analysis.results import VALIDATION
from orchestrator.store.files import DamagedRecordError, Files
from orchestrator.store.trial_folder import MODEL, Epoch, Failure, TrialFolder, checkpoint_name
from trainers import registry
from trainers.assembly import Assembly
from trainers.backbones.base import Backbone
from trainers.data.split import sample_identities
from trainers.data.study_data import EvaluationSet, StudyData
from trainers.embed import block_scorer, embed
from trainers.loop import DivergedError, Training
from trainers.recipe import Recipe
from trainers.worker import Worker

# The per-epoch validation curve uses at most about this many images, and no mirrors.
_CURVE_IMAGES = 4000


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    epoch: int
    # The names of the data sets to score.
    evaluations: tuple[str, ...]


@dataclass(frozen=True)
class Workspace:
    """What all the jobs of a sweep share."""

    files: Files
    data: StudyData
    plugin_folder: Path


def run_job(job: Job, workspace: Workspace, worker: Worker) -> None:
    """Every worker of the job calls this. Only the first writes."""
    registry.allow_plugins_from(workspace.plugin_folder)
    folder = TrialFolder(workspace.files, job.recipe.id)
    try:
        backbone = _train(job, workspace.data, folder, worker)
        if worker.is_first:
            for name in job.evaluations:
                _evaluate(job, name, workspace.data.evaluation[name], backbone, folder, worker)
    except Exception:
        with suppress(OSError):
            folder.append_log(without_credentials(traceback.format_exc()))
        raise


def as_failure(error: BaseException) -> Failure:
    message = without_credentials(str(error).strip().partition("\n")[0])[:500]
    if isinstance(error, DivergedError):
        return Failure("diverged", message)
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in message:
        return Failure("out_of_memory", f"out of memory: {message}")
    return Failure("error", f"{type(error).__name__}: {message}")


def _train(
    job: Job, data: StudyData, folder: TrialFolder, worker: Worker
) -> Callable[[], Backbone]:
    """Returns how to get the trained backbone, which stored embeddings may make needless."""
    recipe, state = job.recipe, folder.state()
    if state.has_model:
        return cache(lambda: _load_model(recipe, data, folder, worker))

    training, epochs = Training(recipe, data, worker), list(state.epochs)
    if epochs:
        training.load_state_dict(_load(folder, checkpoint_name(len(epochs))))
    device = torch.cuda.get_device_name(worker.device) if worker.device.type == "cuda" else "cpu"
    precision = str(worker.dtype).removeprefix("torch.")
    while training.epoch < job.epoch:
        started = time.monotonic()
        curves = training.run_epoch()
        if not worker.is_first:
            continue
        if VALIDATION in data.evaluation:
            curves |= _validation_curves(training.backbone, data.evaluation[VALIDATION], worker)
        seconds = time.monotonic() - started
        epochs.append(Epoch(curves, seconds, time.time(), device, worker.count, precision))
        if training.epoch < recipe.settings["epochs"]:
            name, weights = checkpoint_name(training.epoch), training.state_dict()
        else:
            # A bare state dict in the usual memory layout, as arcface_torch saves one.
            tensors = training.backbone.state_dict().items()
            name, weights = MODEL, {key: tensor.cpu().contiguous() for key, tensor in tensors}
        folder.write_weights(name, _to_bytes(torch.save, weights), epochs)
        summary = ", ".join(f"{key} {value:.4g}" for key, value in curves.items())
        folder.append_log(f"epoch {training.epoch} in {seconds:.1f} s: {summary}")
    return lambda: training.backbone


def _validation_curves(
    backbone: Backbone, validation: EvaluationSet, worker: Worker
) -> dict[str, float]:
    images = validation.images
    if isinstance(validation.protocol, AllPairs):
        images = sample_identities(images, _CURVE_IMAGES)
    embeddings = embed(backbone, images, worker, mirror=False)
    measures = validation.protocol.measure(embeddings, images.labels, validation.fmr)
    return {
        f"val_{metric}_{format_rate(validation.fmr)}": value
        for metric in ("tmr", "fpd")
        if (value := measures[metric]) is not None
    }


def _evaluate(
    job: Job,
    name: str,
    evaluation: EvaluationSet,
    backbone: Callable[[], Backbone],
    folder: TrialFolder,
    worker: Worker,
) -> None:
    images = evaluation.images
    stored = f"embeddings/{job.epoch:04d}-{images.pixels_id}.npy"
    try:
        embeddings = np.load(io.BytesIO(folder.read(stored)))
    except DamagedRecordError:
        embeddings = embed(backbone(), images, worker)
        folder.write_embeddings(stored, _to_bytes(lambda array, to: np.save(to, array), embeddings))
    scorer = block_scorer(worker.device)
    measures = evaluation.protocol.measure(embeddings, images.labels, evaluation.fmr, scorer)
    folder.write_measures(job.epoch, evaluation.id, name, measures)


def _load_model(recipe: Recipe, data: StudyData, folder: TrialFolder, worker: Worker) -> Backbone:
    backbone = Assembly(recipe.settings, data).backbone_on(worker.device)
    backbone.load_state_dict(_load(folder, MODEL))
    return backbone


def _load(folder: TrialFolder, name: str) -> dict[str, Any]:
    return torch.load(io.BytesIO(folder.read(name)), map_location="cpu", weights_only=True)


def _to_bytes(save: Callable[[Any, io.BytesIO], object], value: Any) -> bytes:
    buffer = io.BytesIO()
    save(value, buffer)
    return buffer.getvalue()
