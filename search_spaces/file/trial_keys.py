"""The keys of a study file's `trial` block, with their defaults."""

from typing import Any

AUTO = "auto"
DEFAULTS: dict[str, Any] = {
    "backbone": "iresnet50",
    "image_size": 112,
    "epochs": 30,
    "batch_size": 128,
    "optimizer": "sgd",
    "schedule": "cosine",
    "sampler": AUTO,
    "augment": ["flip"],
    "head": "arcface",
    "pair_loss": None,
    "weighting": None,
    "meta": None,
    "adapter": None,
    "imbalance": None,
    "pretrain": None,
    "weights": None,
}
