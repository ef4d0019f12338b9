"""The frozen settings of one training run, and its id."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trainers.identifiers import digest


@dataclass(frozen=True)
class Recipe:
    # Every resolved value by dotted name. `head` is a component's name and `head.margin` one of
    # its settings.
    settings: Mapping[str, Any]
    seed: int
    # Content fingerprints of what the run reads, such as its training split.
    inputs: Mapping[str, str]
    # Per component: its `revision`, or a hash of its source if it is a plug-in.
    revisions: Mapping[str, str]

    @cached_property
    def config(self) -> str:
        """The id without the seed."""
        # None is left out, so that a setting whose default is None can be added to a component
        # without changing the ids of runs that users have already stored.
        settings = {key: value for key, value in self.settings.items() if value is not None}
        return digest(settings, self.inputs, self.revisions)

    @cached_property
    def id(self) -> str:
        return digest(self.config, self.seed)


def section(settings: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """The settings under a dotted prefix, without it."""
    start = f"{prefix}."
    return {key[len(start) :]: value for key, value in settings.items() if key.startswith(start)}
