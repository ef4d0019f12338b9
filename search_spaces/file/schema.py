"""The keys of a study file, apart from those that describe a trial."""

# pydantic copies defaults, but ruff cannot see that `FileModel` is a model.
# ruff: noqa: RUF012

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    model_validator,
)

from analysis.errors import suggest
from analysis.measures.metrics import METRICS
from search_spaces.file.data_schema import Data
from search_spaces.file.document import is_off
from search_spaces.file.file_model import (
    DISTINCT,
    OFF_IS_EMPTY,
    OFF_IS_NONE,
    OFF_IS_ZERO,
    ON_IS_EMPTY,
    ONE_IS_A_LIST,
    FileModel,
    Keys,
    Rate,
)
from trainers.worker import Precision


def _known_metric(name: str) -> str:
    if name.lower() not in METRICS:
        raise ValueError(f"'{name}' is not a metric. {suggest(name, METRICS)}")
    return name.lower()


def _with_unit(size: Any) -> Any:
    if size is not None and not str(size).strip()[-1:].isalpha():
        raise ValueError(f"give a size with its unit, such as 200GB, not {size!r}")
    return size


def _cache_size(size: Any) -> Any:
    return 0 if size is not None and (is_off(size) or size == 0) else _with_unit(size)


_AUTO_IS_NONE = BeforeValidator(lambda value: None if value == "auto" else value)
MetricName = Annotated[str, AfterValidator(_known_metric)]


class VariantSearch(FileModel):
    trials: NonNegativeInt = 20
    space: Keys = {}


class EarlyStop(FileModel):
    # Where a trial pauses, as shares of its epochs, and the share of trials that go on each time.
    rungs: Annotated[
        list[Rate], ONE_IS_A_LIST, DISTINCT, AfterValidator(sorted), Field(min_length=1)
    ] = [0.25]
    keep: Rate = 0.25


class Search(VariantSearch):
    # The training seed of every search trial, and the seed of the sampler.
    seed: NonNegativeInt = 1000
    sampler: Literal["tpe", "random"] = "tpe"
    early_stop: Annotated[EarlyStop | None, OFF_IS_NONE, ON_IS_EMPTY] = None


class Resources(FileModel):
    workers: int = Field(default=1, ge=1)
    # Per worker. By default, a GPU if the cluster has any.
    gpus: Annotated[float, OFF_IS_ZERO] | None = Field(default=None, ge=0, le=1)
    cpus: int | None = Field(default=None, ge=1)
    launcher: Literal["auto", "train", "inline"] = "auto"
    precision: Precision = "auto"
    # By default, on a GPU.
    compile: Annotated[bool | None, _AUTO_IS_NONE] = None
    # By default, half of a node's memory.
    pixel_cache: Annotated[ByteSize | None, BeforeValidator(_cache_size), _AUTO_IS_NONE] = None
    # For a cluster whose nodes are still to come, and whose autoscaler Ray cannot ask.
    wait_for_nodes: bool = False

    @model_validator(mode="after")
    def _check_workers(self) -> Self:
        if self.workers > 1 and self.launcher == "inline":
            raise ValueError(f"`launcher: inline` runs one worker, not {self.workers}")
        if self.workers > 1 and self.gpus not in (None, 0, 1):
            raise ValueError("a share of a GPU needs `workers: 1`, since NCCL refuses to share one")
        return self


class ImbalanceSettings(FileModel):
    mix: dict[str, NonNegativeFloat] | None = None
    identities: int | None = Field(None, ge=2)
    tail: float | None = Field(None, ge=1)
    seed: NonNegativeInt | None = None


class StudyFile(FileModel):
    name: str | None = Field(None, min_length=1, max_length=200)
    output: str | None = Field(None, min_length=1)
    tracking: Annotated[str | None, OFF_IS_NONE] = None
    data: Data
    trial: Keys = {}
    variants: Keys = {}
    ablate: Keys = {}
    search: Annotated[Search, OFF_IS_EMPTY] = Search()
    objectives: Annotated[list[MetricName], ONE_IS_A_LIST, DISTINCT, Field(min_length=1)] = [
        "tmr",
        "fpd",
    ]
    fmr: Rate = 1e-3
    tmr_floor: Annotated[float, OFF_IS_ZERO] = Field(0.9, ge=0, le=1)
    select: MetricName | None = None
    seeds: Annotated[list[NonNegativeInt], DISTINCT, Field(min_length=1)] = [0]
    baseline: Any = None
    references: Keys = {}
    postprocess: Annotated[list[Any], ONE_IS_A_LIST] = []
    max_hours: Annotated[PositiveFloat | None, OFF_IS_NONE] = None
    disk_limit: Annotated[ByteSize | None, BeforeValidator(_with_unit), OFF_IS_NONE] = None
    resources: Annotated[Resources, OFF_IS_EMPTY] = Resources()
