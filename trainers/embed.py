"""Embeds a data set with a trained backbone."""

import numpy as np
import torch
from numpy.typing import NDArray

from analysis.protocols.base import BlockScorer, Embeddings, numpy_scorer
from trainers.backbones.base import Backbone
from trainers.data.image_set import ImageSet
from trainers.data.pixels import Pixels, as_input
from trainers.loop import DivergedError
from trainers.worker import Worker


@torch.no_grad()
def embed(backbone: Backbone, images: ImageSet, worker: Worker) -> NDArray[np.float32]:
    """Each image's embedding plus its mirror's, not normalised."""
    backbone.eval()
    context = backbone.context
    # What fitted in memory with gradients fits without them.
    size = context.batch_size // worker.count
    batches = np.split(np.arange(len(images)), range(size, len(images), size))
    parts = []
    for pixels in Pixels(images, context.image_size, worker.loaders).stream(batches, worker.device):
        inputs = as_input(pixels, worker.device)
        with worker.autocast():
            features = backbone(inputs).float() + backbone(inputs.flip(3)).float()
        parts.append(features.cpu().numpy())
    embeddings = np.concatenate(parts)
    # The norm overflows before the entries do.
    with np.errstate(over="ignore"):
        if not np.isfinite(np.linalg.norm(embeddings, axis=1)).all():
            raise DivergedError("the network gives embeddings that are not finite")
    return embeddings


def block_scorer(device: torch.device) -> BlockScorer:
    """Multiplies blocks of embeddings on the worker's device, in float32."""

    def on_device(left: Embeddings, right: Embeddings) -> Embeddings:
        rows, columns = (torch.from_numpy(side).to(device) for side in (left, right))
        return (rows @ columns.T).cpu().numpy()

    return numpy_scorer if device.type == "cpu" else on_device
