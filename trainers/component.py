"""What every part of a recipe has in common."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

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
    """Marks, in `Annotated`, a setting that exists only for some values of another."""

    key: str
    values: tuple[Any, ...]


@dataclass(frozen=True)
class Context:
    """What a component may know of the run that it is part of."""

    image_size: int
    batch_size: int
    epochs: int
    workers: int
    embedding_size: int
    # The head's logit scale, or None if it has none.
    scale: float | None
    group_names: tuple[str, ...]
    # Both have an entry per training identity.
    identity_sizes: NDArray[np.int64]
    identity_groups: NDArray[np.int32]
    # The class names of each variation that the data or the augmentations label.
    variations: Mapping[str, tuple[str, ...]]
    # All the run's settings, by dotted key.
    trial: Mapping[str, Any]

    @property
    def group_sizes(self) -> NDArray[np.float64]:
        """Training images per group."""
        sizes = np.bincount(self.identity_groups, self.identity_sizes, len(self.group_names))
        return sizes.astype(np.float64)


@dataclass(frozen=True)
class Batch:
    """The labels of a step's samples, over all workers."""

    identity: Tensor
    group: Tensor
    # Class labels by variation, such as the strength of blur that augmentation applied.
    variations: Mapping[str, Tensor]


class Component:
    name: ClassVar[str]
    # Raised by a fix that changes results, so that stored runs are trained again.
    revision: ClassVar[int] = 1
    # A recipe is refused unless its data or another component provides all that this one needs.
    needs: ClassVar[frozenset[str]] = frozenset()
    provides: ClassVar[frozenset[str]] = frozenset()
    # What no other component may provide beside this one, and why.
    excludes: ClassVar[Mapping[str, str]] = {}

    class Settings(ComponentSettings):
        pass

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__()
        self.settings = settings
        self.context = context

    @classmethod
    def complete(
        cls, settings: dict[str, Any], labelled: Mapping[str, Sequence[str]]
    ) -> dict[str, Any]:
        """The settings with any default filled in that depends on the labelled variations."""
        return settings

    @classmethod
    def variations(cls, settings: Any) -> Sequence[str]:
        """Those whose labels it reads from `batch.variations`."""
        return ()

    @classmethod
    def inert_keys(cls, trial: Mapping[str, Any]) -> Iterable[str]:
        """The trial's keys that this component leaves without effect. They are not searched."""
        return ()

    @classmethod
    def conflicts(cls, settings: Any, context: Context) -> Iterable[str]:
        """Reasons why it makes no sense beside another component's settings."""
        return ()

    @classmethod
    def problems(cls, settings: Any, context: Context) -> Iterable[str]:
        """Reasons why these settings cannot work in this run. Asked before anything starts."""
        return ()


class LossComponent(Component, nn.Module):
    """A part of the objective. Its `forward` is pure: state changes only in the hooks.

    Each numeric setting is also an attribute of the same name, as a buffer. A compiled graph
    then serves every searched value, where a Python number would compile it again.
    """

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__(settings, context)
        for name, value in settings:
            if type(value) in (int, float):
                self.set_constant(name, value)

    def set_constant(self, name: str, value: ArrayLike) -> None:
        """Keep a value on the run's device, outside checkpoints."""
        self.register_buffer(name, torch.tensor(value, dtype=torch.float64), persistent=False)

    def before_step(self, random: torch.Generator) -> None:
        """Draw the step's random numbers into buffers. `random` is the same on all workers."""

    def after_step(self, features: Tensor, batch: Batch) -> None:
        """Update state from the step's detached embeddings, just before the weights move."""

    def after_epoch(self) -> None:
        """Update state at the end of an epoch."""
