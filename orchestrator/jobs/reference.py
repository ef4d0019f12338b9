"""The embeddings of a system that was trained elsewhere."""

from analysis.protocols.base import Embeddings
from trainers.backbones.base import Embedder
from trainers.data.image_set import ImageSet
from trainers.embed import embed_together
from trainers.ranks import Ranks
from trainers.saved.embeddings_table import EmbeddingsTable
from trainers.saved.models import SavedModel, load_backbone
from trainers.speed.compiler import compile_blocks
from trainers.worker import Worker

Reference = SavedModel | EmbeddingsTable


def reference_embeddings(
    reference: Reference, images: ImageSet, worker: Worker, ranks: Ranks
) -> Embeddings:
    """All ranks call it."""
    if isinstance(reference, EmbeddingsTable):
        return ranks.joined(reference.embeddings(images) if ranks.is_first else None)
    return embed_together(reference_backbone(reference, worker), images, worker, ranks)


def reference_backbone(model: SavedModel, worker: Worker) -> Embedder:
    backbone = load_backbone(model, worker)
    compile_blocks(backbone.blocks(), worker)
    return backbone
