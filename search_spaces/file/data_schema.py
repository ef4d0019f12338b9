"""The keys of a study file's `data` block."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt

from search_spaces.file.document import is_off
from search_spaces.file.file_model import DISTINCT, OFF_IS_NONE, ON_IS_EMPTY, FileModel, Keys, Rate
from trainers.data.reading.occluded import OcclusionSettings
from trainers.data.reading.reader import ProtocolName


def _as_list(value: Any) -> Any:
    return [] if is_off(value) else value if isinstance(value, list) else [value]


Columns = Annotated[list[str], BeforeValidator(_as_list), DISTINCT]
File = Annotated[Annotated[str, Field(min_length=1)] | None, OFF_IS_NONE]


class Grouped(FileModel):
    # Unless it is given, a set keeps its own groups.
    group_by: Columns = Field(default_factory=list)
    unlabelled: Literal["refuse", "skip"] = "refuse"


class Scored(Grouped):
    pairs_within: Columns = Field(default_factory=list)
    occlude: Annotated[OcclusionSettings | None, OFF_IS_NONE, ON_IS_EMPTY] = None
    fmr: Rate | None = None


class Source(Grouped):
    """A data set on disk. Its format may have further keys."""

    path: str = Field(min_length=1)
    format: str | None = None
    # A table of further labels for its images.
    labels: File = None
    exclude: File = None
    bad_images: Literal["refuse", "skip"] = "refuse"
    # It is decided by the images' size unless it is given.
    align: bool = True


class ScoredSource(Scored, Source):
    protocol: ProtocolName | None = None


class ValidationShare(Scored):
    share: Rate


class Data(FileModel):
    # Each of the first five is checked by the code that opens it.
    train: Any
    validation: Any = 0.1
    meta: Any = None
    cohort: Any = None
    test: Keys = Field(default_factory=dict)
    split_seed: NonNegativeInt = 0
    shared_identities: Literal["refuse", "warn"] = "refuse"
