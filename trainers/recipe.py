"""The frozen settings of one training run, and its id."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trainers.identifiers import digest

# The files of weights and of the recipe, in a trained recipe's folder.
MODEL, RECIPE = "model.pt", "recipe.json"
# What a `pretrain` stage takes from its trial. It may set a batch size of its own.
INHERITED = ("backbone", "image_size", "batch_size", "imbalance")
# Exists only in a run that starts from trained weights. Ids from before the setting existed stand
# for UNIT_MEANS, so that value is left out of them.
INITIAL_CENTRES, UNIT_MEANS = "head.initial_centres", "unit_means"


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

    The path of `weights` is left out, because their fingerprint is in the id. None is left out too,
    so that a component can gain a setting that defaults to None without changing stored ids.
    """
    return {
        key: value
        for key, value in settings.items()
        if value is not None and key != "weights" and (key, value) != (INITIAL_CENTRES, UNIT_MEANS)
    }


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
