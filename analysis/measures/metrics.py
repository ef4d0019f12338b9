"""The names of what is measured, and which way is better."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Metric:
    """A measure that has a better direction, with its names for tables and axes.

    Intervals are clipped to `bounds`. An infinite upper bound marks a ratio whose ideal is 1.
    """

    short: str
    long: str
    higher_is_better: bool
    needs_groups: bool = False
    # Rests on a threshold for each group, which no deployed system has.
    older: bool = False
    bounds: tuple[float, float] = (0, 1)


def format_rate(rate: float) -> str:
    """An operating point as people write it: 1e-3, 2.5e-4."""
    return np.format_float_scientific(rate, trim="-", exp_digits=1)


# The TMR is also reported at these FMRs, where a data set has the pairs for them.
OTHER_FMRS = {f"tmr@1e-{power}": float(f"1e-{power}") for power in range(1, 7)}

# NIST's maximum over geometric mean, by the rate that it is taken of.
MAX_GEOMEAN = {rate: f"{rate}_max_geomean" for rate in ("fmr", "fnmr")}

# The metrics that have a direction, and so can be an objective or an axis.
METRICS = {
    "tmr": Metric("TMR", "true match rate", True),
    "fpd": Metric("FPD", "false positive differential", False, needs_groups=True),
    "fnd": Metric("FND", "false negative differential", False, needs_groups=True),
    **{
        name: Metric(
            f"{rate.upper()} max/geomean",
            f"highest {rate.upper()} of a group over the geometric mean of all groups'",
            False,
            needs_groups=True,
            bounds=(1, math.inf),
        )
        for rate, name in MAX_GEOMEAN.items()
    },
    "garbe": Metric("GARBE", "Gini aggregation rate for biometric equitability", False, True),
    "fdr": Metric("FDR", "fairness discrepancy rate", True, needs_groups=True),
    "inequity": Metric("Inequity", "inequity rate", False, True, bounds=(1, math.inf)),
    "werm": Metric("WERM", "worst-case error rate measure", False, True, bounds=(0, math.inf)),
    "worst_fmr": Metric("Worst FMR", "highest false match rate of a group", False, True),
    "worst_fnmr": Metric("Worst FNMR", "highest false non-match rate of a group", False, True),
    "eer": Metric("EER", "equal error rate", False),
    **{
        name: Metric(name.upper().replace("E", "e"), f"true match rate at FMR {name[4:]}", True)
        for name in OTHER_FMRS
    },
    "rank1": Metric("Rank-1", "rank-1 identification rate", True),
    "accuracy": Metric("Accuracy", "cross-validated verification accuracy", True),
    "accuracy_std": Metric(
        "STD", "population standard deviation of the groups' accuracies", False, True, older=True
    ),
    "ser": Metric("SER", "skewed error ratio", False, True, older=True, bounds=(1, math.inf)),
}
# The number of people, and the largest share of the mated pairs that one of them holds.
IDENTITIES, TOP_SHARE = "identities", "top_person_share"
# Those that no operating point affects.
WITHOUT_FMR = (
    *("eer", "rank1", "accuracy", "accuracy_std", "ser"),
    *("impostors", "genuines", IDENTITIES, TOP_SHARE),
)
COUNTS = ("false_matches", "impostors", "false_non_matches", "genuines")
# Begins the columns of a test set's rates at the threshold that validation fixed.
DEPLOYED = "deployed_"
DEPLOYED_MEASURES = tuple(
    DEPLOYED + name for name in ("tmr", "fmr", "fnmr", "fpd", "fnd", "worst_fmr", "worst_fnmr")
)
# Begins the columns of means over a band of operating points, which `band.py` explains.
BAND = "band_"
BAND_MEASURES = tuple(
    BAND + name
    for name, metric in METRICS.items()
    if name == "tmr" or (metric.needs_groups and not metric.older)
)
# The search's other estimate of FPD, which `gaussian_tail.py` explains.
GAUSSIAN_FPD = "gaussian_fpd"
# Begins the columns of rates in which people count equally, which `people.py` explains.
PEOPLE = "people_"
PEOPLE_MEASURES = tuple(PEOPLE + name for name in ("tmr", "fmr", "fnmr", "fpd", "fnd"))
# A group's TMR at its own threshold for the target FMR.
OWN_TMR = "own_tmr"
# Reported for the whole data set, and for each group as `<name>/<group>`.
GROUP_MEASURES = (
    *("fmr", "fnmr", *COUNTS, "accuracy", f"{DEPLOYED}fmr", f"{DEPLOYED}fnmr"),
    *(f"{PEOPLE}fmr", f"{PEOPLE}fnmr", IDENTITIES, TOP_SHARE),
)
# Reported for each group only.
GROUP_ONLY_MEASURES = (OWN_TMR, BAND + OWN_TMR, f"{BAND}fmr", f"{BAND}fnmr")
# The intervals and fair levels that the results table has. The report has them all.
UNCERTAINTY_MEASURES = (
    *(f"{name}_{end}" for name in ("tmr", "fpd", "fnd") for end in ("low", "high")),
    "fpd_fair",
    "fnd_fair",
    *(f"{PEOPLE}{name}_{end}" for name in ("tmr", "fpd", "fnd") for end in ("low", "high")),
)

Measures = dict[str, float | None]


def group_column(measure: str, group: str) -> str:
    return f"{measure}/{group}"


def bounds_of(column: str) -> tuple[float, float]:
    """The values that a metric, or any rate, can take."""
    metric = METRICS.get(column.removeprefix(DEPLOYED))
    return metric.bounds if metric else (0, 1)


def metric_of(column: str) -> Metric:
    """A metric by its name, or one group's error rate, such as `fnmr/Asian`, as a metric."""
    rate, _, group = column.partition("/")
    if not group:
        return METRICS[column]
    long = "false match rate" if rate == "fmr" else "false non-match rate"
    return Metric(f"{rate.upper()} of {group}", f"{long} of {group}", higher_is_better=False)
