"""The bootstrap over identities: how every rate would vary with other people.

Each draw splits the identities into two random halves, and scores each half on its own pairs at its
own threshold. These are two replicates of the double-or-nothing bootstrap. Half their difference is
a deviation of the whole set's rate, without the bias that both halves share. The draws depend only
on the identities' numbers, so two models' deviations are paired.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from analysis.measures.band import band_of
from analysis.measures.fairness import Array
from analysis.measures.metrics import (
    BAND,
    DEPLOYED,
    OTHER_FMRS,
    OWN_TMR,
    PEOPLE,
    Measures,
    group_column,
)
from analysis.measures.people import person_weights
from analysis.measures.rates import Outcomes
from analysis.measures.scores import Pairs, Scores

DRAWS = 500
# Beyond this many, several identities share one random sign, which leaves the variance unchanged.
_MAX_UNITS = 2**14
_LEVELS_PER_DECADE = 14
_PAIRS_AT_ONCE, _UNITS_AT_ONCE = 1_000_000, 4096


@dataclass(frozen=True)
class Resampled:
    """The bootstrap's result for one model."""

    # By result column, a deviation for each draw. A column that no draw could measure is absent.
    deviations: dict[str, Array]
    # For each group's rate at a fixed threshold, its variance over that of independent pairs.
    design_effects: dict[str, float]
    # The share of draws that left some group without pairs. Other draws stand in for them.
    skipped: float


def resample(
    scores: Scores, fmr: float | None, measures: Measures, outcomes: Outcomes
) -> Resampled:
    """Bootstrap every rate among `measures`. Without an `fmr`, the threshold stays fixed."""
    threshold = measures["threshold"]
    assert threshold is not None
    with np.errstate(divide="ignore", invalid="ignore"):
        curves = _Curves(scores, threshold)
        held = curves.rates_at(threshold, weighted=True)
        halves = held if fmr is None else curves.rates_for(fmr, weighted=True)
        if fmr is not None and scores.fixed is not None:
            halves = halves | {DEPLOYED + k: v for k, v in curves.rates_at(scores.fixed[0]).items()}
        if fmr is not None:
            halves = halves | curves.band_rates(fmr) | curves.own_tmrs(fmr)
        halves = halves | {"eer": curves.equal_error_rates()}
        for column in OTHER_FMRS.keys() & measures.keys():
            halves[column] = curves.rates_for(OTHER_FMRS[column])["tmr"]
        for name, attempts in outcomes.items():
            halves |= _success_rates(name, attempts, scores.groups)

    deviations, effects, skipped = {}, {}, 0.0
    for column in sorted(halves):
        usable = np.isfinite(halves[column]).all(axis=0)
        # The threshold was chosen to give this FMR, so the FMR does not vary.
        if measures.get(column) is None or (column == "fmr" and fmr is not None):
            continue
        skipped = max(skipped, 1 - float(usable.mean()))
        if usable.mean() < 0.1:
            continue
        draws = np.arange(DRAWS)
        draws[~usable] = np.resize(draws[usable], (~usable).sum())
        fixed = held.get(column, halves[column])[:, draws]
        share = _true_share(fixed) if "fmr" in column.partition("/")[0] else 1
        deviations[column] = np.sqrt(share) * _deviations(halves[column][:, draws])
        kind, _, group = column.removeprefix(PEOPLE).partition("/")
        if group and kind in ("fmr", "fnmr"):
            rate = measures[column] or 0
            pairs = measures[group_column("impostors" if kind == "fmr" else "genuines", group)]
            independent = rate * (1 - rate) / (pairs or 1)
            variance = share * float(np.mean(_deviations(fixed) ** 2))
            effects[column] = variance / independent if independent else 0
    return Resampled(deviations, effects, skipped)


def _deviations(halves: Array) -> Array:
    return (halves[0] - halves[1]) / 2


def _true_share(halves: Array) -> float:
    """The factor that corrects an FMR's bootstrap variance.

    An impostor pair has two identities, so the difference between halves counts the pair's own
    noise twice. The halves' mean has that noise once, which measures the excess.
    """
    between = float(np.mean(_deviations(halves) ** 2))
    return max(0.5, 1 - float(halves.mean(axis=0).var()) / between) if between else 1


@dataclass(frozen=True)
class _Errors:
    """Each half's errors as [half, draw, threshold, group], and its pairs without `threshold`."""

    false_matches: Array
    impostors: Array
    misses: Array
    mated_pairs: Array

    @classmethod
    def of(cls, false_matches: Array, matches: Array) -> "_Errors":
        mated_pairs = matches[:, :, -1]
        misses = mated_pairs[:, :, None] - matches
        return cls(false_matches, false_matches[:, :, -1], misses, mated_pairs)


class _Curves:
    """Each half's errors at a grid of thresholds, which fall until the last accepts every pair.

    Where a method takes `weighted`, that adds the rates in which people count equally. They are at
    the thresholds of the plain rates.
    """

    def __init__(self, scores: Scores, threshold: float) -> None:
        self._groups = scores.groups
        in_sample = scores.per_group(scores.sample, slice(None))
        unlisted = scores.impostor_counts - scores.per_group(scores.tail, slice(None))
        weights = (unlisted / in_sample)[scores.sample["group"]]
        self._levels = _levels(scores, weights, threshold)
        counts = scores.by_person
        impostor, mated = (counts.impostor, counts.mated) if counts else (None, None)
        false_matches = self._accepted(scores.tail, impostor)
        false_matches += self._accepted(scores.sample, impostor, weights)
        plain, *people = map(_Errors.of, false_matches, self._accepted(scores.mated, mated))
        self._plain, self._people = plain, people[0] if people else None
        self._pooled_fmr = plain.false_matches.sum(axis=3) / plain.impostors.sum(axis=2)[..., None]

    def rates_at(self, threshold: float, weighted: bool = False) -> dict[str, Array]:
        level = np.flatnonzero(self._levels == threshold)[0]
        return self._rates(lambda errors: errors[:, :, level], weighted)

    def rates_for(self, fmr: float, weighted: bool = False) -> dict[str, Array]:
        return self._rates_where_zero(self._pooled_fmr - fmr, weighted)

    def band_rates(self, fmr: float) -> dict[str, Array]:
        each = [self.rates_for(rate) | self.own_tmrs(rate) for rate in band_of(fmr)]
        return {BAND + column: np.mean([own[column] for own in each], 0) for column in each[0]}

    def own_tmrs(self, fmr: float) -> dict[str, Array]:
        """Each group's TMR at the threshold that gives it alone this FMR."""
        tmrs = {}
        for index, group in enumerate(self._groups):
            own = self._plain.false_matches[..., index] / self._plain.impostors[..., index, None]
            fnmr = self._rates_where_zero(own - fmr)[group_column("fnmr", group)]
            tmrs[group_column(OWN_TMR, group)] = 1 - fnmr
        return tmrs

    def equal_error_rates(self) -> Array:
        fnmr = self._plain.misses.sum(axis=3) / self._plain.mated_pairs.sum(axis=2)[..., None]
        return self._rates_where_zero(self._pooled_fmr - fnmr)["fnmr"]

    def _rates_where_zero(self, rising: Array, weighted: bool = False) -> dict[str, Array]:
        """Interpolated between the two levels at which a rising quantity passes zero."""
        after = (rising <= 0).sum(axis=2, keepdims=True).clip(1, len(self._levels) - 1)
        low, high = (np.take_along_axis(rising, at, 2) for at in (after - 1, after))
        way = np.where(high == low, 0, -low / (high - low)).clip(0, 1)

        def between(errors: Array) -> Array:
            ends = [
                np.take_along_axis(errors, at[..., None], 2)[:, :, 0] for at in (after - 1, after)
            ]
            return ends[0] + way * (ends[1] - ends[0])

        return self._rates(between, weighted)

    def _rates(self, at: Callable[[Array], Array], weighted: bool) -> dict[str, Array]:
        """`at` takes each half's errors at its threshold."""
        rates = self._rates_of(self._plain, at)
        if weighted and self._people:
            rates |= {PEOPLE + name: own for name, own in self._rates_of(self._people, at).items()}
        return rates

    def _rates_of(self, counted: _Errors, at: Callable[[Array], Array]) -> dict[str, Array]:
        rates = {}
        for kind, errors, pairs in (
            ("fmr", at(counted.false_matches), counted.impostors),
            ("fnmr", at(counted.misses), counted.mated_pairs),
        ):
            rates[kind] = errors.sum(axis=2) / pairs.sum(axis=2)
            for index, group in enumerate(self._groups):
                rates[group_column(kind, group)] = errors[..., index] / pairs[..., index]
        return rates | {"tmr": 1 - rates["fnmr"]}

    def _accepted(
        self, pairs: Pairs, by_person: NDArray[np.int64] | None, weights: Array | None = None
    ) -> Array:
        """[weighting, half, draw, threshold, group]: plain, and then by person where known."""
        shape = len(self._levels), len(self._groups)
        totals = np.zeros((1 if by_person is None else 2, 2, DRAWS, shape[0] * shape[1]))
        for start in range(0, len(pairs), _PAIRS_AT_ONCE):
            part = slice(start, start + _PAIRS_AT_ONCE)
            level = np.searchsorted(-self._levels, -pairs["score"][part])
            cells = level * shape[1] + pairs["group"][part]
            own = np.ones(len(cells)) if weights is None else weights[part]
            weightings = [own]
            if by_person is not None:
                # Scaled so that no weight is below 1, since the totals are rounded.
                weightings.append(own * person_weights(pairs[part], by_person) * by_person.max())
            totals += _half_totals(pairs[part], np.array(weightings), cells, totals.shape[3])
        return totals.reshape(-1, 2, DRAWS, *shape).cumsum(axis=3)


def _levels(scores: Scores, weights: Array, threshold: float) -> Array:
    """Impostor scores at ranks that grow evenly on a log scale, and closely near the threshold."""
    order = np.argsort(-scores.sample["score"])
    listed = np.concatenate([scores.tail["score"], scores.sample["score"][order]])
    ranks = np.concatenate([np.ones(len(scores.tail)), weights[order]]).cumsum()
    named = [threshold, -np.inf, *(scores.fixed[:1] if scores.fixed else ())]
    if len(listed):
        evenly = np.geomspace(1, ranks[-1], int(_LEVELS_PER_DECADE * np.log10(ranks[-1])) + 1)
        near = np.interp(-threshold, -listed, ranks) * np.geomspace(0.7, 1.4, 15)
        named += list(listed[np.searchsorted(ranks, [*evenly, *near]).clip(max=len(listed) - 1)])
    return np.unique(named)[::-1]


def _success_rates(name: str, attempts: Pairs, groups: tuple[str, ...]) -> dict[str, Array]:
    weights = np.array([attempts["score"], np.ones(len(attempts))])
    successes, made = _half_totals(attempts, weights, attempts["group"], len(groups))
    if name != "accuracy":
        return {name: successes.sum(axis=2) / made.sum(axis=2)}
    rates = successes / made
    by_group = {group_column(name, group): rates[..., index] for index, group in enumerate(groups)}
    return {name: rates.mean(axis=2), **by_group}


@cache
def _sides() -> NDArray[np.int8]:
    """[identity, draw]: 1 in the first half, and -1 in the second."""
    return np.random.default_rng(0).integers(0, 2, (_MAX_UNITS, DRAWS), np.int8) * 2 - 1


def _half_totals(pairs: Pairs, weights: Array, cells: NDArray[np.integer], count: int) -> Array:
    """[weighting, half, draw, cell]: the weight of a half's pairs, scaled up to the whole set.

    `weights` are [weighting, pair], and all weightings share the work of drawing the sides.
    With sides a and b, a half counts a mated pair 1 ± a times, and another (1 ± a)(1 ± b) times.
    """
    left, right = (pairs[end] % _MAX_UNITS for end in ("left", "right"))
    two = pairs["left"] != pairs["right"]
    # Each weighting gets its own run of cells.
    cells, count = cells + count * np.arange(len(weights))[:, None], count * len(weights)

    def summed(units: NDArray[np.integer], weights: Array, cells: NDArray[np.integer]) -> Array:
        """Sum by cell each pair's weight times its identity's sign, or both signs' product."""
        distinct, column = np.unique(units, return_inverse=True)
        places = cells.ravel(), np.tile(column, len(weights))
        matrix = sparse.csc_array((weights.ravel(), places), (count, len(distinct)))
        total = np.zeros((count, DRAWS))
        for start in range(0, len(distinct), _UNITS_AT_ONCE):
            part = slice(start, start + _UNITS_AT_ONCE)
            second, first = np.divmod(distinct[part], _MAX_UNITS)
            sides = _sides()[first] * _sides()[second - 1] if second.any() else _sides()[first]
            total += matrix[:, part] @ sides.astype(np.float64)
        return total.T

    odd = summed(left, weights, cells) + summed(right[two], weights[:, two], cells[:, two])
    joint = np.minimum(left, right) + (np.maximum(left, right) + 1) * _MAX_UNITS
    whole = np.bincount(cells.ravel(), weights.ravel(), count)
    even = whole + summed(joint[two], weights[:, two], cells[:, two])
    # Rounded, so that a half without pairs is exactly 0.
    halves = np.stack([even + odd, even - odd]).round(6)
    return np.moveaxis(halves.reshape(2, DRAWS, len(weights), -1), 2, 0)
