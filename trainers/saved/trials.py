"""Describes a trial's `model.pt` from the recipe beside it."""

import json
from collections.abc import Mapping
from dataclasses import replace
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from analysis.errors import InputError
from trainers import registry
from trainers.adapters.base import GROUP_NAMES
from trainers.backbones.base import RANDOM_DROPS
from trainers.recipe import PRETRAINED, RECIPE, section
from trainers.saved.saved_model import OURS, SavedModel
from trainers.saved.source_copies import with_copied_source
from trainers.saved.weights import read_weights, summarise_weights


def describe_trial(weights: Path, plugins: Path | None) -> SavedModel:
    """A plug-in that the recipe names is imported only from the folder `plugins`."""
    recipe, (content, shapes) = weights.with_name(RECIPE), summarise_weights(weights)
    try:
        trial = json.loads(recipe.read_bytes())["settings"]
        name, settings = str(trial["backbone"]), _settings_of(trial, "backbone")
        if name == PRETRAINED:
            settings = with_copied_source(settings, weights)
        elif not registry.is_plug_in(name):
            # As from a bare file of the same weights, which has the same fingerprint.
            settings |= {key: 0 for key in RANDOM_DROPS if key in settings}
        sizes = int(trial["image_size"]), int(settings["embedding_size"])
        model = SavedModel(weights, content, OURS, name, *sizes, settings, plugins=plugins)
        if GROUP_NAMES in shapes:
            groups = json.loads(read_weights(weights)[GROUP_NAMES].numpy().tobytes())
            own = _settings_of(trial, "adapter")
            model = replace(
                model, adapter=str(trial["adapter"]), adapter_settings=own, groups=tuple(groups)
            )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{recipe} is damaged: {error!r}") from error
    for kind, plugin in (("backbone", name), ("adapter", model.adapter or "")):
        # Importing runs code, so a downloaded trial must not choose what is imported.
        package = plugin.partition(":")[0].partition(".")[0]
        if registry.is_plug_in(plugin) and not (
            plugins and PathFinder.find_spec(package, [str(plugins)])
        ):
            raise InputError(
                f"{recipe} names the plug-in {kind} '{plugin}'. If you trust its code, "
                f"give the folder that holds {package} as --plugins"
            )
    return model


def _settings_of(trial: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """A component's settings. A recipe stores the entries of a mapping as dotted keys."""
    flat = section(trial, prefix)
    names = dict.fromkeys(key.partition(".")[0] for key in flat)
    return {name: section(flat, name) or flat[name] for name in names}
