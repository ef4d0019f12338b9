"""Error rates at one threshold for all groups."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from analysis.measures.fairness import accuracy_differentials, differentials, spreads
from analysis.measures.histograms import Histograms
from analysis.measures.metrics import (
    DEPLOYED,
    DEPLOYED_MEASURES,
    GROUP_MEASURES,
    MAX_GEOMEAN,
    OTHER_FMRS,
    Measures,
    group_column,
)
from analysis.measures.people import people_measures
from analysis.measures.scores import Pairs, Scores

# By `accuracy` or `rank1`: attempts, with a score of 1 for a success and 0 for a failure.
Outcomes = Mapping[str, Pairs]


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
    accepted = np.count_nonzero(tail[:allowed] > highest_rejected)
    return float(tail[accepted - 1] if accepted else np.nextafter(highest_rejected, np.inf))


def equal_error_rate(histograms: Histograms) -> float:
    """Mean of FMR and FNMR at the histogram edge where they are closest."""
    fmr, fnmr = histograms.pooled_rates()
    closest = np.abs(fmr - fnmr).argmin()
    return float((fmr[closest] + fnmr[closest]) / 2)


def measure(scores: Scores, fmr: float | None, outcomes: Outcomes | None = None) -> Measures:
    """Every metric by result column. What is undefined is None.

    The threshold is the one for `fmr`, and a fixed one gives the deployed rates. Without an
    `fmr`, the fixed threshold is the only one.
    """
    if fmr is None:
        assert scores.fixed is not None
        threshold = scores.fixed[0]
        measures = _at_threshold(scores, *scores.fixed)
    else:
        threshold = threshold_at(scores, fmr)
        false_matches = scores.per_group(scores.tail, scores.tail["score"] >= threshold)
        measures = _at_threshold(scores, threshold, false_matches)
        if scores.fixed is not None:
            measures |= {
                DEPLOYED + column: value
                for column, value in _at_threshold(scores, *scores.fixed).items()
                if DEPLOYED + column.partition("/")[0] in (*DEPLOYED_MEASURES, *GROUP_MEASURES)
            }
    measures |= people_measures(scores, threshold)
    measures["eer"] = None
    if measures["impostors"] and measures["genuines"]:
        measures["eer"] = equal_error_rate(scores.histograms)
        measures |= _other_operating_points(scores)
    for name, attempts in (outcomes or {}).items():
        measures |= _success_rates(name, attempts, scores.groups)
    return measures


def with_derived(stored: Measures) -> Measures:
    """Stored measures, with those that version 0.1.0 lacked and that follow from the others."""
    derived = {}
    for rate, name in MAX_GEOMEAN.items():
        if name not in stored:
            own = [v for c, v in stored.items() if c.startswith(f"{rate}/") and v is not None]
            derived[name] = spreads(np.array(own, float))["max_geomean"]
    return stored | _defined(derived)


def _at_threshold(scores: Scores, threshold: float, false_matches: NDArray[np.int64]) -> Measures:
    misses = scores.per_group(scores.mated, scores.mated["score"] < threshold)
    mated_pairs = scores.histograms.mated.sum(axis=1)
    counts = np.stack([false_matches, scores.impostor_counts, misses, mated_pairs], axis=1)
    pooled = _rates(*counts.sum(axis=0).tolist())
    groups = [_rates(*row) for row in counts.tolist()]
    # A group with no pairs of a kind has no rate, and stays out of that differential.
    fmrs, fnmrs = (
        np.array([group[kind] for group in groups if group[kind] is not None], float)
        for kind in ("fmr", "fnmr")
    )
    measures: Measures = {
        "threshold": threshold,
        "tmr": None if pooled["fnmr"] is None else 1 - pooled["fnmr"],
        **_defined(differentials(spreads(fmrs), spreads(fnmrs))),
        **pooled,
    }
    if len(groups) > 1:
        for name, rates in zip(scores.groups, groups, strict=True):
            measures |= {group_column(key, name): value for key, value in rates.items()}
    return measures


def _rates(
    false_matches: int, impostors: int, false_non_matches: int, mated_pairs: int
) -> Measures:
    return {
        "fmr": false_matches / impostors if impostors else None,
        "fnmr": false_non_matches / mated_pairs if mated_pairs else None,
        "false_matches": false_matches,
        "impostors": impostors,
        "false_non_matches": false_non_matches,
        "genuines": mated_pairs,
    }


def _other_operating_points(scores: Scores) -> Measures:
    """Exact where the tail reaches, and beyond it at the first histogram edge within the target."""
    fmrs, fnmrs = scores.histograms.pooled_rates()
    measures: Measures = {}
    for column, fmr in OTHER_FMRS.items():
        allowed = allowed_false_matches(fmr, int(scores.impostor_counts.sum()))
        if allowed > scores.tail_capacity:
            measures[column] = float(1 - fnmrs[np.argmax(fmrs <= fmr)])
        elif allowed:
            missed = scores.mated["score"] < threshold_at(scores, fmr)
            measures[column] = float(1 - missed.mean())
    return measures


def _success_rates(name: str, attempts: Pairs, groups: Sequence[str]) -> Measures:
    if name != "accuracy":
        return {name: float(attempts["score"].mean()) if len(attempts) else None}
    # As RFW reports it: the mean over groups, each with thresholds of its own.
    rates = {
        group: float(own.mean())
        for index, group in enumerate(groups)
        if len(own := attempts["score"][attempts["group"] == index])
    }
    measures: Measures = {}
    if len(rates) == len(groups):
        values = np.array(list(rates.values()))
        measures = {name: float(values.mean()), **_defined(accuracy_differentials(values))}
    if len(groups) > 1:
        measures |= {group_column(name, group): rate for group, rate in rates.items()}
    return measures


def _defined(values: Mapping[str, NDArray[np.float64]]) -> Measures:
    return {name: None if math.isnan(value) else float(value) for name, value in values.items()}
