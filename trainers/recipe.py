"""The frozen settings of one training run, and its id."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trainers.identifiers import digest

# The files of weights and of the recipe, in a trained recipe's folder.
MODEL, RECIPE = "model.pt", "recipe.json"
# The backbone that is read from a model's file.
PRETRAINED = "pretrained"
# What a `pretrain` stage takes from its trial. It may set a batch size of its own.
INHERITED = ("backbone", "image_size", "batch_size", "imbalance")
# Exists only in a run that starts from trained weights.
INITIAL_CENTRES, UNIT_MEANS = "head.initial_centres", "unit_means"
# Values that ids from before their setting existed stand for.
_FORMER_VALUES = {
    INITIAL_CENTRES: UNIT_MEANS,
    "meta.form": "per_variation",
    "optimizer.backbone_rate": 1,
    "optimizer.trunk_rate": 1,
    "optimizer.decay": "all",
    "optimizer.batch_norm": "train",
}


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a training run's result. Runs with equal `id` are trained once."""

    settings: Mapping[str, Any]
    """Every resolved value by dotted key: `head` is a component's name, `head.margin` a setting."""
    seed: int
    inputs: Mapping[str, str]
    """Fingerprints of the content that the run reads, such as its training split."""
    revisions: Mapping[str, str]
    """Each component's `revision` or a hash of a plug-in's source, and `trainers.revisions`."""
    stage: "Recipe | None" = None
    """The `pretrain` run that this one starts from. Its `config` is in `inputs` too."""

    @cached_property
    def config(self) -> str:
        """The id without the seed."""
        return digest(hashed_settings(self.settings), self.inputs, self.revisions)

    @cached_property
    def id(self) -> str:
        return digest(self.config, self.seed)


def hashed_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that enter an id.

    A starting model's path and input are left out, because its fingerprint is in the id. So are
    None and `_FORMER_VALUES`, so that a component can gain a setting without changing stored ids.
    """
    fingerprinted = {"weights"}
    if settings.get("backbone") == PRETRAINED:
        fingerprinted |= {k for k in settings if k.startswith(("backbone.model", "backbone.input"))}
    return {
        key: value
        for key, value in settings.items()
        if key not in fingerprinted
        and value not in (None, _FORMER_VALUES.get(key.removeprefix("pretrain.")))
    }


def starts_trained(settings: Mapping[str, Any]) -> bool:
    """Whether the run fine-tunes a backbone, as opposed to training one from scratch."""
    return bool(settings["pretrain"] or settings["weights"] or settings["backbone"] == PRETRAINED)


def is_frozen(settings: Mapping[str, Any]) -> bool:
    """Whether the run trains on a frozen model's stored embeddings, and so sees no image."""
    return settings["backbone"] == PRETRAINED and settings["backbone.frozen"]


def section(settings: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """The settings under a dotted prefix, without it."""
    start = f"{prefix}."
    return {key[len(start) :]: value for key, value in settings.items() if key.startswith(start)}


def stage_settings(settings: Mapping[str, Any]) -> dict[str, Any] | None:
    """The settings of the `pretrain` stage as a trial of its own, or None if there is none."""
    if not settings["pretrain"]:
        return None
    inherited = {key: settings[key] for key in settings if key.partition(".")[0] in INHERITED}
    return {"pretrain": None, "weights": None, **inherited, **section(settings, "pretrain")}


def total_epochs(settings: Mapping[str, Any]) -> int:
    return settings["epochs"] + settings.get("pretrain.epochs", 0)
