"""Error rates at one threshold for all groups, and how unevenly they fall."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike, NDArray

from analysis.scores import HISTOGRAM_EDGES, Scores

# Below this many false matches, chance alone moves FPD more than most methods do.
ENOUGH_FALSE_MATCHES = 100


@dataclass(frozen=True)
class Metric:
    short: str
    long: str
    higher_is_better: bool
    needs_groups: bool = False


# The metrics that have a direction, and so can be an objective or an axis.
METRICS = {
    "tmr": Metric("TMR", "true match rate", True),
    "fpd": Metric("FPD", "false positive differential", False, needs_groups=True),
    "fnd": Metric("FND", "false negative differential", False, needs_groups=True),
    "worst_fmr": Metric("Worst FMR", "highest false match rate of a group", False, True),
    "worst_fnmr": Metric("Worst FNMR", "highest false non-match rate of a group", False, True),
    "eer": Metric("EER", "equal error rate", False),
    "accuracy": Metric("Accuracy", "10-fold verification accuracy", True),
}
# Reported for the whole data set, and for each group as `<name>/<group>`.
GROUP_MEASURES = (
    "fmr",
    "fnmr",
    "false_matches",
    "impostors",
    "false_non_matches",
    "genuines",
    "accuracy",
)

Measures = dict[str, float | None]


def group_column(measure: str, group: str) -> str:
    return f"{measure}/{group}"


def allowed_false_matches(fmr: float, impostors: int) -> int:
    # In decimal arithmetic, because 0.29 * 100 is below 29 in floating point.
    return int(Fraction(str(fmr)) * impostors)


def threshold_at(scores: Scores, fmr: float) -> float:
    """The smallest impostor score whose FMR, ties included, does not exceed the target.

    A pair matches when its score is at least the threshold. If even the highest impostor score
    gives too many false matches, the threshold is the next float above it.
    """
    allowed = allowed_false_matches(fmr, int(scores.impostor_counts.sum()))
    if allowed > scores.tail_capacity:
        raise ValueError(f"the impostor tail is too short for an FMR of {fmr}")
    tail = scores.tail["score"]
    highest_rejected = tail[allowed] if allowed < len(tail) else scores.tail_floor
    accepted = tail[tail > highest_rejected]
    return float(accepted[-1] if len(accepted) else np.nextafter(highest_rejected, np.inf))


def gini(rates: ArrayLike) -> float | None:
    """Gini coefficient scaled to [0, 1], as in ISO/IEC 19795-10. Undefined without errors."""
    values = np.asarray(rates, np.float64)
    if len(values) < 2 or not values.sum() > 0:
        return None
    differences = np.abs(values[:, None] - values).sum()
    return float(differences / (2 * (len(values) - 1) * values.sum()))


def equal_error_rate(scores: Scores) -> float:
    """Mean of FMR and FNMR at the histogram edge where they are closest."""
    pooled = scores.histogram.sum(axis=0)
    fmr = 1 - np.concatenate([[0], pooled.cumsum()]) / pooled.sum()
    # Into the outer bins, as the impostors were, or a cosine of 1 would pass the last edge.
    genuine = np.sort(scores.genuine["score"]).clip(HISTOGRAM_EDGES[0], HISTOGRAM_EDGES[-2])
    fnmr = np.searchsorted(genuine, HISTOGRAM_EDGES) / len(genuine)
    closest = np.abs(fmr - fnmr).argmin()
    return float((fmr[closest] + fnmr[closest]) / 2)


def measure(scores: Scores, fmr: float) -> Measures:
    """Every metric at the threshold for `fmr`, by result column. What is undefined is None."""
    threshold = threshold_at(scores, fmr)

    def per_group(pairs: NDArray[np.void]) -> NDArray[np.intp]:
        return np.bincount(pairs["group"], minlength=len(scores.groups))

    counts = np.stack(
        [
            per_group(scores.tail[scores.tail["score"] >= threshold]),
            scores.impostor_counts,
            per_group(scores.genuine[scores.genuine["score"] < threshold]),
            per_group(scores.genuine),
        ],
        axis=1,
    )
    pooled = _rates(*counts.sum(axis=0).tolist())
    groups = [_rates(*row) for row in counts.tolist()]
    # A group with no pairs of a kind has no rate, and stays out of that differential.
    fmrs = [group["fmr"] for group in groups if group["fmr"] is not None]
    fnmrs = [group["fnmr"] for group in groups if group["fnmr"] is not None]
    measures: Measures = {
        "threshold": threshold,
        "tmr": None if pooled["fnmr"] is None else 1 - pooled["fnmr"],
        "fpd": gini(fmrs),
        "fnd": gini(fnmrs),
        "worst_fmr": max(fmrs) if len(fmrs) > 1 else None,
        "worst_fnmr": max(fnmrs) if len(fnmrs) > 1 else None,
        "eer": equal_error_rate(scores) if fmrs and fnmrs else None,
        **pooled,
    }
    if len(groups) > 1:
        for name, rates in zip(scores.groups, groups, strict=True):
            measures |= {group_column(key, name): value for key, value in rates.items()}
    return measures


def _rates(false_matches: int, impostors: int, false_non_matches: int, genuines: int) -> Measures:
    return {
        "fmr": false_matches / impostors if impostors else None,
        "fnmr": false_non_matches / genuines if genuines else None,
        "false_matches": false_matches,
        "impostors": impostors,
        "false_non_matches": false_non_matches,
        "genuines": genuines,
    }


def format_rate(rate: float) -> str:
    """An operating point as people write it: 1e-3, 2.5e-4."""
    return np.format_float_scientific(rate, trim="-", exp_digits=1)
