"""What a reader of one on-disk format is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from analysis.errors import InputError, suggest
from analysis.protocols.base import Protocol
from trainers.data.image_set import ImageSet
from trainers.data.reading.problems import Problems

if TYPE_CHECKING:
    from trainers.data.reading.occluded import OcclusionSettings

ProtocolName = Literal["pairs", "all_pairs"]


class FormatSettings(BaseModel):
    """Keys that only one format has. A `Path` among them starts at the study file's folder."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


Settings = TypeVar("Settings", bound=FormatSettings)


@dataclass(frozen=True)
class ReadOptions:
    """The keys of a data set's long form in a study file.

    A format finds its images and hands these on to `checking.checked_set`, which applies most.
    """

    format: str | None = None
    # None means the set's own pair list if it has one.
    protocol: ProtocolName | None = None
    labels: Path | None = None
    # None keeps the set's own groups, and no columns at all means one group.
    group_by: Sequence[str] | None = None
    pairs_within: Sequence[str] = ()
    # A list of identities and images to leave out.
    exclude: Path | None = None
    bad_images: Literal["refuse", "skip"] = "refuse"
    # Images that have no value in a column of `group_by` or `pairs_within`.
    unlabelled: Literal["refuse", "skip"] = "refuse"
    # None aligns by landmarks unless the images are aligned crops already.
    align: bool | None = None
    occlude: "OcclusionSettings | None" = None
    format_keys: Mapping[str, Any] = field(default_factory=dict)
    problems: Problems = field(default_factory=Problems)

    def settings(self, model: type[Settings]) -> Settings:
        """`format_keys`, checked against the format's model."""
        try:
            return model.model_validate(dict(self.format_keys))
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            if problem["type"] == "extra_forbidden":
                advice = suggest(key, model.model_fields)
                raise InputError(f"this format has no key '{key}'. {advice}") from None
            raise InputError(f"{key}: {problem['msg']}") from None


@dataclass(frozen=True)
class Format:
    # The value of `format`.
    name: str
    # Whether a file or folder, which exists, looks like this format. It must be quick.
    matches: Callable[[Path], bool]
    read: Callable[[Path, ReadOptions], tuple[ImageSet, Protocol]]
    settings: type[FormatSettings] = FormatSettings
    # For a format without pair lists: every table, list and folder that decides which images
    # there are. With it, the index of a large set is kept until one of them changes.
    inputs: Callable[[Path, ReadOptions], Sequence[Path | str]] | None = None
