"""The columns of a study's results table."""

from collections.abc import Iterable

from analysis.metrics import GROUP_MEASURES, METRICS

VALIDATION = "validation"

LEADING_COLUMNS = (
    "cell",
    "trial",
    "config",
    "seed",
    "role",
    "status",
    "dataset",
    "postprocess",
    "epochs_trained",
    "threshold",
    "fmr",
    "tmr",
    "fpd",
    "fnd",
    "false_matches",
    "accuracy",
    "run_id",
)
MEASURE_COLUMNS = tuple(dict.fromkeys(["threshold", *METRICS, *GROUP_MEASURES]))
CONTEXT_COLUMNS = (
    "target_fmr",  # the operating point that was asked for; `fmr` is the rate reached
    "min_tmr",  # the validation TMR that this cell needs to be on a front
    "baseline",  # the cell that this one is compared with
    "synthetic",  # whether the training or the evaluation data were drawn, not real
    "error",  # why the trial failed
)


def is_measure(column: str) -> bool:
    """Whether a column holds a measured number, for the whole data set or for one group."""
    return column.partition("/")[0] in MEASURE_COLUMNS


def setting_columns(columns: Iterable[str]) -> list[str]:
    """The columns that hold settings which vary between trials."""
    fixed = {*LEADING_COLUMNS, *CONTEXT_COLUMNS}
    return [column for column in columns if column not in fixed and not is_measure(column)]
