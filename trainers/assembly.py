"""Builds a recipe's components, and says beforehand whether they fit together."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from trainers import registry
from trainers.backbones.base import Backbone
from trainers.component import Component, ComponentSettings, Context
from trainers.data.study_data import StudyData
from trainers.recipe import section

# What a component may need, and how a user supplies it.
_REMEDIES = {
    "mated_pairs": "batches with mated pairs. Set `sampler: mated` or `auto`",
    "groups": "training data with at least two groups, in <group>/<identity>/<image> folders",
    "scale": "a head with a `scale`",
}


def named_components(settings: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """The kind and name of each component that is on, by the dotted prefix of its settings."""
    single = {kind: (kind, settings[kind]) for kind in registry.KINDS if settings.get(kind)}
    single.pop("augment", None)
    return single | {f"augment.{name}": ("augment", name) for name in settings["augment"]}


def revisions_of(settings: Mapping[str, Any]) -> dict[str, str]:
    return {prefix: registry.revision(*name) for prefix, name in named_components(settings).items()}


class Assembly:
    def __init__(self, settings: Mapping[str, Any], data: StudyData) -> None:
        self.settings = settings
        self._classes = {
            prefix: registry.find(*name) for prefix, name in named_components(settings).items()
        }
        labels = data.train.labels
        self.context = Context(
            image_size=settings["image_size"],
            batch_size=settings["batch_size"],
            epochs=settings["epochs"],
            embedding_size=settings["backbone.embedding_size"],
            scale=settings.get("head.scale"),
            group_names=labels.group_names,
            identity_sizes=labels.identity_sizes,
            identity_groups=labels.identity_groups,
        )

    def build(self, prefix: str) -> Any:
        """The component whose settings have this prefix, or None if it is off."""
        if prefix not in self._classes:
            return None
        return self._classes[prefix](self._settings_of(prefix), self.context)

    def backbone_on(self, device: torch.device) -> Backbone:
        return self.build("backbone").to(device, memory_format=torch.channels_last)

    def problems(self, workers: int) -> Iterator[str]:
        """Every reason why the recipe cannot be trained on this many workers."""
        batch_size, images = self.context.batch_size, int(self.context.identity_sizes.sum())
        if batch_size > images:
            yield f"batch_size {batch_size} is more than the {images:,} training images"
        # BatchNorm needs two samples in each shard.
        if batch_size % workers or batch_size < 2 * workers:
            yield (
                f"batch_size {batch_size} cannot be shared by {workers} worker(s): "
                "each needs the same number of images, and at least 2"
            )
        provided = {need for component in self._classes.values() for need in component.provides}
        if len(self.context.group_names) > 1:
            provided.add("groups")
        for prefix, component in self._classes.items():
            for need in sorted(component.needs - provided):
                yield f"{self._describe(prefix)} needs {_REMEDIES.get(need, need)}"
            yield from component.problems(self._settings_of(prefix), self.context)

    def _settings_of(self, prefix: str) -> ComponentSettings:
        component: type[Component] = self._classes[prefix]
        return component.Settings(**section(self.settings, prefix))

    def _describe(self, prefix: str) -> str:
        return f"`{prefix}: {self.settings[prefix]}`" if prefix in self.settings else f"`{prefix}`"
