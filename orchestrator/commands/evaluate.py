"""`fairsweep evaluate`: the accuracy and fairness of a trained model on a test set."""

import os
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from analysis.errors import InputError
from analysis.io.progress import progress
from analysis.protocols.base import Embeddings
from orchestrator.commands.assessment_output import checked_fmr, print_assessment, print_json
from trainers.data.image_set import ImageSet
from trainers.data.open import open_set
from trainers.data.reading.reader import ReadOptions
from trainers.embed import DivergedError, block_scorer, embed, unrouted
from trainers.saved.models import BATCH_SIZE, SavedModel, describe_model, load_backbone
from trainers.worker import Worker

_MAX_LOADERS = 8


def run(
    model_path: Path,
    data: Path,
    options: ReadOptions,
    *,
    fmr: float | None = None,
    image_size: int | None = None,
    batch_size: int | None = None,
    plugins: Path | None = None,
    as_json: bool = False,
) -> None:
    fmr = checked_fmr(fmr)
    model = describe_model(model_path.expanduser(), image_size=image_size, plugins=plugins)
    images, protocol = open_set(data.expanduser(), options)
    mated_pairs, impostors = (int(counts.sum()) for counts in protocol.pair_counts(images.labels))
    if not mated_pairs or not impostors:
        raise InputError(
            f"{data} has {mated_pairs:,} mated and {impostors:,} non-mated pairs. Both are needed."
        )

    worker = _worker()
    embeddings = _embed(model, images, worker, batch_size or BATCH_SIZE)
    multiply = block_scorer(worker.device)
    with progress("Comparing pairs") as advance:

        def scorer(left: Embeddings, right: Embeddings) -> Embeddings:
            advance(len(left) * len(right))
            return multiply(left, right)

        found = protocol.score(embeddings, images.labels, fmr, scorer).assess()

    warnings = [*images.warnings, *found.warnings]
    if model.routes_by_group and (warning := unrouted(images, model.groups)):
        warnings.append(f"The model takes group labels, and {warning}")
    if as_json:
        described = {
            name: getattr(model, name) for name in ("backbone", "image_size", "fingerprint")
        }
        print_json(found, warnings, model=described, images=len(images))
    else:
        heading = [
            f"{model_path} on {data}",
            f"{model.backbone} at {model.image_size} pixels; {len(images):,} images; "
            f"{worker.describe()}",
        ]
        print_assessment(found, warnings, heading)


def _worker() -> Worker:
    if not torch.cuda.is_available():
        return Worker()
    # In float32, so that the figures do not depend on which half precision a GPU has.
    loaders = min(_MAX_LOADERS, os.cpu_count() or 1)
    return Worker(torch.device("cuda"), loaders=loaders, precision="fp32", compile=False)


def _embed(model: SavedModel, images: ImageSet, worker: Worker, batch: int) -> NDArray[np.float32]:
    try:
        with progress("Embedding images", len(images)) as advance:
            return embed(load_backbone(model, worker, batch), images, worker, advance)
    except DivergedError as error:
        raise InputError(f"{model.path}: {error}.") from error
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"{batch} images at a time do not fit the GPU. Lower --batch-size."
        ) from error
