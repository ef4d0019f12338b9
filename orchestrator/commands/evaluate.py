"""`fairsweep evaluate`: the accuracy and fairness of a trained model on a test set."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from analysis.errors import InputError
from analysis.io.progress import progress
from analysis.measures.block_scores import BlockScores
from analysis.protocols.base import Embeddings, Protocol, ScoredSet
from analysis.protocols.labels import Labels
from analysis.uncertainty.assessment import Assessment, assess
from orchestrator.commands.assessment_output import as_document, checked_fmr, print_assessment
from trainers.data.image_set import ImageSet
from trainers.data.open import open_set
from trainers.data.reading.reader import ReadOptions
from trainers.device_scores import block_scorer
from trainers.embed import DivergedError, embed, unrouted
from trainers.saved.input_keys import InputKeys
from trainers.saved.models import BATCH_SIZE, SavedModel, describe_model, load_backbone
from trainers.worker import Worker

_MAX_LOADERS = 8


@dataclass(frozen=True)
class Request:
    """A model and a data set, as the command and the Python API name them."""

    model: Path
    data: Path
    options: ReadOptions
    input: InputKeys | None = None
    image_size: int | None = None
    batch_size: int | None = None
    plugins: Path | None = None

    def open(self) -> tuple[SavedModel, ImageSet, Protocol]:
        model = describe_model(
            self.model.expanduser(),
            image_size=self.image_size,
            plugins=self.plugins,
            input=self.input,
        )
        return model, *open_set(self.data.expanduser(), self.options)


@dataclass(frozen=True)
class Evaluation:
    model: SavedModel
    images: int
    found: Assessment
    warnings: list[str]

    def as_document(self) -> dict[str, Any]:
        names = ("family", "backbone", "image_size", "embedding_size", "fingerprint")
        model = {name: getattr(self.model, name) for name in names}
        model["input"] = InputKeys(**asdict(self.model.convention)).model_dump(mode="json")
        return as_document(self.found, self.warnings, model=model, images=self.images)


def run(request: Request, *, fmr: float | None, threshold: float | None, as_json: bool) -> None:
    done = evaluation(request, fmr, threshold)
    if as_json:
        print(json.dumps(done.as_document(), indent=2, allow_nan=False))
        return
    heading = [
        f"{request.model} on {request.data}",
        f"Model: {done.model.describe()}",
        f"{done.images:,} images; {_worker().describe()}",
    ]
    print_assessment(done.found, done.warnings, heading)


def evaluation(request: Request, fmr: float | None, threshold: float | None) -> Evaluation:
    if threshold is not None and fmr is not None:
        raise InputError("`fmr` and `threshold` both set the threshold. Keep one.")
    if threshold is not None and not -1 <= threshold <= 1:
        raise InputError(f"The threshold is a cosine, from -1 to 1, not {threshold:g}.")
    fmr = checked_fmr(fmr)
    model, images, protocol = request.open()
    mated_pairs, impostors = (int(counts.sum()) for counts in protocol.pair_counts(images.labels))
    if not mated_pairs or not impostors:
        raise InputError(
            f"{request.data} has {mated_pairs:,} mated and {impostors:,} non-mated pairs. "
            "Both are needed."
        )
    embeddings = embeddings_of(model, images, request.batch_size)
    scored = _score(protocol, embeddings, images.labels, fmr, threshold)
    if scored.scores.fixed is None:
        found = scored.assess()
    else:
        # The bootstrap needs each false match, and scoring keeps only as many as `fmr` allows.
        if (false_matches := int(scored.scores.fixed[1].sum())) > len(scored.scores.tail):
            reached = false_matches / impostors
            scored = _score(protocol, embeddings, images.labels, reached, threshold)
        found = assess(scored.scores, None, scored.outcomes, scored.identified)
    return Evaluation(model, len(images), found, [*warnings_of(model, images), *found.warnings])


def embeddings_of(model: SavedModel, images: ImageSet, batch: int | None) -> NDArray[np.float32]:
    """Each image's embedding plus its mirror's."""
    worker, batch = _worker(), batch or BATCH_SIZE
    try:
        with progress("Embedding images", len(images)) as advance:
            return embed(load_backbone(model, worker, batch), images, worker, advance)
    except DivergedError as error:
        raise InputError(f"{model.path}: {error}.") from error
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"{batch} images at a time do not fit the GPU. Lower --batch-size."
        ) from error


def warnings_of(model: SavedModel, images: ImageSet) -> list[str]:
    warnings = list(images.warnings)
    if model.routes_by_group and (warning := unrouted(images, model.groups)):
        warnings.append(f"The model takes group labels, and {warning}")
    if model.ports and _worker().device.type == "cuda" and model.untrainable:
        warnings.append(f"onnxruntime ran the model on the CPU: {model.untrainable}.")
    return warnings


def _score(
    protocol: Protocol, embeddings: Embeddings, labels: Labels, fmr: float, threshold: float | None
) -> ScoredSet:
    multiply = block_scorer(_worker())
    with progress("Comparing pairs") as advance:

        def scorer(left: Embeddings, right: Embeddings) -> Embeddings | BlockScores:
            advance(len(left) * len(right))
            return multiply(left, right)

        return protocol.score(embeddings, labels, fmr, scorer, fixed_threshold=threshold)


def _worker() -> Worker:
    if not torch.cuda.is_available():
        return Worker()
    # In float32, so that the figures do not depend on which half precision a GPU has.
    loaders = min(_MAX_LOADERS, os.cpu_count() or 1)
    return Worker(torch.device("cuda"), loaders=loaders, precision="fp32", compile=False)
