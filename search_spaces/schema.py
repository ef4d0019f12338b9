"""The keys of a study file, apart from those that describe a trial."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    ValidationInfo,
    field_validator,
    model_validator,
)

from analysis.errors import suggest
from analysis.metrics import METRICS
from search_spaces.document import is_off
from trainers.data.sources import Format, ProtocolName
from trainers.worker import Precision


def _known_metric(name: str) -> str:
    if name.lower() not in METRICS:
        raise ValueError(f"'{name}' is not a metric. {suggest(name, METRICS)}")
    return name.lower()


def _with_unit(size: Any) -> Any:
    if size is not None and not str(size).strip()[-1:].isalpha():
        raise ValueError(f"give a size with its unit, such as 200GB, not {size!r}")
    return size


def _distinct(values: list[Any]) -> list[Any]:
    for value in values:
        if values.count(value) > 1:
            raise ValueError(f"{value} is listed twice")
    return values


_OFF_IS_NONE = BeforeValidator(lambda value: None if is_off(value) else value)
_OFF_IS_EMPTY = BeforeValidator(lambda value: {} if is_off(value) else value)
_OFF_IS_ZERO = BeforeValidator(lambda value: 0 if is_off(value) else value)
_ON_IS_EMPTY = BeforeValidator(lambda value: {} if value in (True, "on", "yes") else value)
_ONE_IS_A_LIST = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_DISTINCT = AfterValidator(_distinct)

MetricName = Annotated[str, AfterValidator(_known_metric)]
Rate = Annotated[float, Field(gt=0, lt=1)]
Keys = Annotated[dict[str, Any], _OFF_IS_EMPTY]


class Block(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_true(cls, value: Any, info: ValidationInfo) -> Any:
        # pydantic would read it as 1.
        field = cls.model_fields[str(info.field_name)]
        if value is True and field.annotation is not bool and _ON_IS_EMPTY not in field.metadata:
            raise ValueError("it needs a value, not true")
        return value


class Source(Block):
    """A data set on disk."""

    path: str = Field(min_length=1)
    format: Format | None = None
    # A table of further labels for its images.
    labels: str | None = Field(None, min_length=1)


class ScoredSource(Source):
    protocol: ProtocolName | None = None
    fmr: Rate | None = None


class Data(Block):
    # Each of the first four is checked by the code that opens it.
    train: Any
    validation: Any = 0.1
    meta: Any = None
    test: Keys = {}
    split_seed: NonNegativeInt = 0
    shared_identities: Literal["refuse", "warn"] = "refuse"


class VariantSearch(Block):
    trials: NonNegativeInt = 20
    space: Keys = {}


class EarlyStop(Block):
    # Where a trial pauses, as shares of its epochs, and the share of trials that go on each time.
    rungs: Annotated[
        list[Rate], _ONE_IS_A_LIST, _DISTINCT, AfterValidator(sorted), Field(min_length=1)
    ] = [0.25]
    keep: Rate = 0.25


class Search(VariantSearch):
    # The training seed of every search trial, and the seed of the sampler.
    seed: NonNegativeInt = 1000
    sampler: Literal["tpe", "random"] = "tpe"
    early_stop: Annotated[EarlyStop | None, _OFF_IS_NONE, _ON_IS_EMPTY] = None


class Resources(Block):
    workers: int = Field(default=1, ge=1)
    # Per worker. By default, a GPU if the cluster has any.
    gpus: Annotated[float, _OFF_IS_ZERO] | None = Field(default=None, ge=0, le=1)
    cpus: int | None = Field(default=None, ge=1)
    launcher: Literal["auto", "train", "inline"] = "auto"
    precision: Precision = "auto"
    # For a cluster whose nodes are still to come, and whose autoscaler Ray cannot ask.
    wait_for_nodes: bool = False

    @model_validator(mode="after")
    def _check_workers(self) -> Self:
        if self.workers > 1 and self.launcher == "inline":
            raise ValueError(f"`launcher: inline` runs one worker, not {self.workers}")
        if self.workers > 1 and self.gpus not in (None, 0, 1):
            raise ValueError("a share of a GPU needs `workers: 1`, since NCCL refuses to share one")
        return self


class StudyFile(Block):
    name: str | None = Field(None, min_length=1, max_length=200)
    output: str | None = Field(None, min_length=1)
    tracking: Annotated[str | None, _OFF_IS_NONE] = None
    data: Data
    trial: Keys = {}
    variants: Keys = {}
    ablate: Keys = {}
    search: Annotated[Search, _OFF_IS_EMPTY] = Search()
    objectives: Annotated[list[MetricName], _ONE_IS_A_LIST, _DISTINCT, Field(min_length=1)] = [
        "tmr",
        "fpd",
    ]
    fmr: Rate = 1e-3
    tmr_floor: Annotated[float, _OFF_IS_ZERO] = Field(0.9, ge=0, le=1)
    select: MetricName | None = None
    seeds: Annotated[list[NonNegativeInt], _DISTINCT, Field(min_length=1)] = [0]
    baseline: Any = None
    max_hours: Annotated[PositiveFloat | None, _OFF_IS_NONE] = None
    disk_limit: Annotated[ByteSize | None, BeforeValidator(_with_unit), _OFF_IS_NONE] = None
    resources: Annotated[Resources, _OFF_IS_EMPTY] = Resources()
