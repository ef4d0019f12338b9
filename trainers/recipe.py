"""The frozen settings of one training run, and its id."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trainers.identifiers import digest

# What the folder of a trained recipe calls its weights, and the recipe itself.
MODEL, RECIPE = "model.pt", "recipe.json"
# What a `pretrain` stage takes from its trial. It may set a batch size of its own.
INHERITED = ("backbone", "image_size", "batch_size", "imbalance")


@dataclass(frozen=True)
class Recipe:
    # Every resolved value by dotted name. `head` is a component's name and `head.margin` one of
    # its settings.
    settings: Mapping[str, Any]
    seed: int
    # Content fingerprints of what the run reads, such as its training split.
    inputs: Mapping[str, str]
    # Per component its `revision`, or a hash of a plug-in's source; and see `trainers.revisions`.
    revisions: Mapping[str, str]
    # The run that this one starts from. `inputs` names it too.
    stage: "Recipe | None" = None

    @cached_property
    def config(self) -> str:
        """The id without the seed."""
        return digest(hashed_settings(self.settings), self.inputs, self.revisions)

    @cached_property
    def id(self) -> str:
        return digest(self.config, self.seed)


def hashed_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Without the path of the weights, which says nothing that their fingerprint does not.

    None is left out too, so that a setting whose default is None can be added to a component
    without changing the ids of runs that users have already stored.
    """
    return {key: value for key, value in settings.items() if value is not None and key != "weights"}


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
