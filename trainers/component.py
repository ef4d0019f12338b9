"""What every part of a recipe has in common."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, SupportsFloat

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, BeforeValidator, ConfigDict
from torch import Tensor, nn

from analysis.io.tables import column_key


def _as_names(value: Any) -> Any:
    if value is None or value in ("none", "off"):
        return []
    # Sorted, so that the order in the file does not change the recipe's id.
    names = value if isinstance(value, list) else [value]
    return value if value == "auto" else sorted({column_key(str(name)) for name in names})


VariationNames = Annotated[list[str], BeforeValidator(_as_names)]
AutoVariations = Annotated[Literal["auto"] | list[str], BeforeValidator(_as_names)]


class ComponentSettings(BaseModel):
    """A component's settings. Each field is a key of the study file, and can be searched."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True
    )


@dataclass(frozen=True)
class OnlyWith:
    """Marks, in `Annotated`, a setting that applies only when `key` has one of `values`."""

    key: str
    values: tuple[Any, ...]


@dataclass(frozen=True)
class Context:
    """The facts about a training run that every component's constructor receives."""

    image_size: int
    batch_size: int
    epochs: int
    workers: int
    embedding_size: int
    scale: float | None
    """The head's logit scale, or None if it has none."""
    group_names: tuple[str, ...]
    identity_sizes: NDArray[np.int64]
    """The number of images of each training identity."""
    identity_groups: NDArray[np.int32]
    """Each training identity's group, as an index into `group_names`."""
    variations: Mapping[str, tuple[str, ...]]
    """The class names of each variation that the data or the augmentations label."""
    trial: Mapping[str, Any]
    """All the run's settings, by dotted key."""

    @property
    def group_sizes(self) -> NDArray[np.float64]:
        """Training images per group."""
        sizes = np.bincount(self.identity_groups, self.identity_sizes, len(self.group_names))
        return sizes.astype(np.float64)


@dataclass(frozen=True)
class Batch:
    """The labels of a step's whole batch, across all ranks."""

    identity: Tensor
    group: Tensor
    variations: Mapping[str, Tensor]
    """Class labels by variation, such as the strength of blur that augmentation applied."""
    frozen: Tensor | None = None
    """With a frozen backbone, the model's own embeddings of the batch, before the small network."""


class Problem:
    """A reason why a recipe cannot be trained, and the trial keys that are to blame.

    The error points at the line of the first of these keys that the study file sets.
    """

    def __init__(self, text: str, *keys: str) -> None:
        self.text, self.keys = text, keys


class Component:
    """A part of a recipe that a study file chooses by name: a backbone, a head, a sampler...

    The docstring of a built-in component is its manual, which `fairsweep methods` prints and `make
    docs` copies into the docs. Write a one-line summary, then a paragraph that starts with
    "Paper:", then the formula as an indented block and what the code was checked against. Give each
    field of `Settings` a docstring too.

    The classmethods are called while a study is planned, before any component is built.
    """

    name: ClassVar[str]
    revision: ClassVar[int] = 1
    """Increment this when a fix changes results, so that stored runs are retrained."""
    needs: ClassVar[frozenset[str]] = frozenset()
    """What the data or another component must provide, or the recipe is refused."""
    provides: ClassVar[frozenset[str]] = frozenset()
    """What this component offers to the `needs` and `excludes` of the others."""
    excludes: ClassVar[Mapping[str, str]] = {}
    """What no other component of the recipe may provide, with the reason to give the user."""
    resumes_within_epoch: ClassVar[bool]
    """A plug-in with hooks sets this to declare that, after any step, all its state is in buffers
    or in its `state_dict`. Otherwise its trials are checkpointed only between epochs.
    """

    class Settings(ComponentSettings):
        """The component's settings. A subclass extends its base's."""

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__()
        self.settings = settings
        self.context = context

    def curves(self) -> Mapping[str, SupportsFloat]:
        """Numbers to log for the epoch that has just ended, by name. Every rank calls it."""
        return {}

    @classmethod
    def complete(
        cls, settings: dict[str, Any], labelled: Mapping[str, Sequence[str]]
    ) -> dict[str, Any]:
        """Fill in defaults that depend on the data or on other settings.

        `labelled` gives each variation's classes.
        """
        return settings

    @classmethod
    def needs_with(cls, settings: Any) -> frozenset[str]:
        """`needs`, and what only these settings need."""
        return cls.needs

    @classmethod
    def variations(cls, settings: Any) -> Sequence[str]:
        """The variations whose labels this component reads from `batch.variations`."""
        return ()

    @classmethod
    def names_groups(cls, settings: Any) -> bool:
        """Whether these settings pick out a group by its name. The names then enter the id."""
        return False

    @classmethod
    def inert_keys(cls, trial: Mapping[str, Any]) -> Iterable[str]:
        """Trial keys that have no effect given this component. Searches and ids omit them."""
        return ()

    @classmethod
    def conflicts(cls, settings: Any, context: Context) -> Iterable[Problem | str]:
        """Why it cannot be combined with the other settings. An `ablate` grid skips the cell."""
        return ()

    @classmethod
    def problems(cls, settings: Any, context: Context) -> Iterable[Problem | str]:
        """Why these settings cannot work in this run. The study is then refused."""
        return ()


class LossComponent(Component, nn.Module):
    """A part of the objective. `forward` must have no side effects: change state in the hooks.

    Each numeric setting is also a buffer of the same name. One compiled graph then serves every
    searched value, whereas a Python number would trigger a recompile.
    """

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__(settings, context)
        for name, value in settings:
            if type(value) in (int, float):
                self.set_constant(name, value)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Tensor:
            """Tells type checkers that an undeclared attribute is a buffer, and so a Tensor."""

    def set_constant(self, name: str, value: ArrayLike) -> None:
        """Register a buffer that moves to the run's device but is left out of checkpoints."""
        self.register_buffer(name, torch.tensor(value, dtype=torch.float64), persistent=False)

    def before_step(self, random: torch.Generator) -> None:
        """Draw the step's random numbers into buffers. `random` is seeded alike on all ranks."""

    def after_step(self, features: Tensor, batch: Batch) -> None:
        """Update state from the step's detached embeddings, just before the optimiser steps."""

    def after_epoch(self) -> None:
        """Update state at the end of an epoch."""
