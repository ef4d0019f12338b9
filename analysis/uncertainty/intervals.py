"""95% intervals for one model, and what a fair system would show on the same identities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from analysis.measures.fairness import (
    SPREADS,
    Array,
    Spreads,
    accuracy_differentials,
    differentials,
    max_over_geomean,
    spreads,
)
from analysis.measures.metrics import (
    DEPLOYED,
    MAX_GEOMEAN,
    METRICS,
    PEOPLE,
    Measures,
    bounds_of,
    group_column,
)
from analysis.measures.scores import Scores
from analysis.uncertainty.resampling import DRAWS, Resampled

Z = 1.959964
Interval = tuple[float, float]
_FAIR_SYSTEMS = 4000
# Steps from equal rates (0) to the observed ones (1).
_WAYS = np.linspace(0, 1, 21)


def intervals(measures: Measures, scores: Scores, resampled: Resampled) -> dict[str, Interval]:
    """By result column. An upper end is infinite where a ratio's denominator could be zero."""
    groups = scores.groups
    found = {
        column: _wilson(
            measures[column] or 0, _independent_pairs(column, measures, scores, resampled)
        )
        for column in resampled.deviations
        if column in measures
    }
    for prefix in ("", DEPLOYED, PEOPLE):
        sides = [
            _GroupRates.of(prefix + kind, measures, groups, resampled) for kind in ("fmr", "fnmr")
        ]
        ends = differentials(*(side.spread_intervals() for side in sides))
        found |= {prefix + name: (min(pair), max(pair)) for name, pair in ends.items()}
    errors = _GroupRates.of("accuracy", measures, groups, resampled)
    if len(errors.rates) > 1:
        found["ser"] = tuple(errors.interval_of(SPREADS["ratio"]))
        found["accuracy_std"] = tuple(errors.interval_of(lambda rates: rates.std(axis=-1)))
    for name in ("worst_fmr", "worst_fnmr", f"{DEPLOYED}worst_fmr", f"{DEPLOYED}worst_fnmr"):
        # It must cover each group's Wilson bound, which is above zero even with no errors.
        own = (found.get(group_column(name.replace("worst_", ""), group)) for group in groups)
        found[name] = found[name][0], max([found[name][1], *(ends[1] for ends in own if ends)])
    return {
        column: (
            float(min(value, max(low, bounds_of(column)[0]))),
            float(max(value, min(high, bounds_of(column)[1]))),
        )
        for column, (low, high) in found.items()
        if (value := measures.get(column)) is not None and not np.isnan([low, high]).any()
    }


def fair_levels(
    measures: Measures, groups: Sequence[str], resampled: Resampled, clustered: bool
) -> dict[str, Interval]:
    """By differential, a fair system's mean, and the level that it betters 95% of the time.

    In a fair system every group has the pooled rates. Its errors cluster by identity as much as
    this model's do, which on all pairs can triple the level that the counts alone suggest.
    """
    random = np.random.default_rng(0)
    fmr, fnmr, errors, people_fmr, people_fnmr = (
        _GroupRates.of(kind, measures, groups, resampled).fair_rates(random, clustered)
        for kind in ("fmr", "fnmr", "accuracy", f"{PEOPLE}fmr", f"{PEOPLE}fnmr")
    )
    levels = {}
    simulated = differentials(spreads(fmr), spreads(fnmr)) | accuracy_differentials(1 - errors)
    simulated[f"{PEOPLE}fpd"] = spreads(people_fmr)["gini"]
    simulated[f"{PEOPLE}fnd"] = spreads(people_fnmr)["gini"]
    for name, values in simulated.items():
        defined = values[np.isfinite(values)]
        if measures.get(name) is not None and 2 * len(defined) > len(values):
            rare = 0.05 if METRICS[name.removeprefix(PEOPLE)].higher_is_better else 0.95
            levels[name] = float(defined.mean()), float(np.quantile(defined, rare))
    return levels


def max_geomean_interval(
    rate: str, measures: Measures, groups: Sequence[str], resampled: Resampled
) -> Interval:
    """That one interval alone, for evidence that was stored without it."""
    low, high = _GroupRates.of(rate, measures, groups, resampled).interval_of(max_over_geomean)
    return float(low), float(np.maximum(high, measures[MAX_GEOMEAN[rate]] or 1))


def _plain(column: str) -> str:
    """The rate that a deployed or people-weighted one is a form of."""
    return column.removeprefix(DEPLOYED).removeprefix(PEOPLE)


def _pairs_behind(column: str, measures: Measures) -> float:
    kind, slash, group = _plain(column).partition("/")
    counted = {"fmr": ["impostors"], "accuracy": ["impostors", "genuines"]}.get(kind, ["genuines"])
    return sum(measures[name + slash + group] or 0 for name in counted)


def _independent_pairs(column: str, measures: Measures, scores: Scores, drawn: Resampled) -> float:
    """The effective sample size: how many independent pairs would give this variance."""
    rate, pairs = measures[column] or 0, _pairs_behind(column, measures)
    if 0 < rate < 1:
        variance = float(np.mean(drawn.deviations[column] ** 2))
        return min(pairs, rate * (1 - rate) / variance) if variance else pairs
    # Errors that never happened could have come in clusters: as other groups' false matches do,
    # or as all of one person's mated pairs.
    kind, _, group = _plain(column).partition("/")
    if kind == "fmr":
        return pairs / max(
            [1, *(e for c, e in drawn.design_effects.items() if c.startswith("fmr"))]
        )
    people = scores.mated["left"]
    if group:
        people = people[scores.mated["group"] == scores.groups.index(group)]
    return max(1, len(np.unique(people)))


def _wilson(rate: float, effective: float) -> Interval:
    pull = Z**2 / effective
    reach = np.sqrt(pull * (rate * (1 - rate) + pull / 4))
    return (rate + pull / 2 - reach) / (1 + pull), (rate + pull / 2 + reach) / (1 + pull)


def _as_angles(rates: Array) -> Array:
    """The arcsine transform, under which a rate's variance hardly depends on the rate."""
    return np.arcsin(np.sqrt(rates.clip(0, 1)))


def _as_rates(angles: Array) -> Array:
    return np.sin(angles.clip(0, np.pi / 2)) ** 2


@dataclass(frozen=True)
class _GroupRates:
    """The groups' FMRs, FNMRs or accuracy errors, with their bootstrap noise."""

    rates: Array
    pairs: Array
    design_effects: Array
    # [draw, group]
    deviations: Array

    @classmethod
    def of(
        cls, kind: str, measures: Measures, groups: Sequence[str], drawn: Resampled
    ) -> "_GroupRates":
        columns = [c for g in groups if measures.get(c := group_column(kind, g)) is not None]
        if len(columns) < 2 or any(column not in drawn.deviations for column in columns):
            columns = []
        rates = np.array([measures[column] for column in columns], float)
        pairs = np.array([_pairs_behind(column, measures) for column in columns])
        deviations = np.array([drawn.deviations[column] for column in columns]).reshape(-1, DRAWS).T
        # Accuracy and deployed rates have no stored design effect: it follows from their noise.
        effects = (deviations**2).mean(axis=0) * pairs / (rates * (1 - rates)).clip(min=1e-300)
        known = zip(columns, effects, strict=True)
        effects = np.array([drawn.design_effects.get(column, own) for column, own in known])
        return cls(1 - rates if kind == "accuracy" else rates, pairs, effects, deviations)

    def fair_rates(self, random: np.random.Generator, clustered: bool) -> Array:
        shape = _FAIR_SYSTEMS, len(self.rates)
        pooled = self.rates @ self.pairs / max(1, self.pairs.sum())
        if clustered and 0 < pooled < 1:
            # A beta-binomial count has the design effect 1 + (pairs - 1) / (1 + size).
            size = (self.pairs - 1) / (self.design_effects - 1).clip(min=1e-9) - 1
            size = size.clip(min=1)
            pooled = random.beta(pooled * size, (1 - pooled) * size, shape)
        return random.binomial(self.pairs.astype(np.int64), pooled, shape) / self.pairs

    def spread_intervals(self) -> Spreads:
        found = {name: self.interval_of(spread) for name, spread in SPREADS.items()}
        if len(self.rates):
            found["max"][0] = self._least_maximum()
        return found

    def _least_maximum(self) -> float:
        """The worst rate's lower bound: the largest of the simultaneous 97.5% lower bounds of the
        groups' rates and of the pooled rate."""
        shares = self.pairs / self.pairs.sum()
        rates = np.append(self.rates, self.rates @ shares)
        noise = np.column_stack([self._noise, self._noise @ shares])
        deviation = noise.std(axis=0).clip(min=1e-12)
        reach = np.quantile((noise / deviation).max(axis=1), 0.975) * deviation
        return float(_as_rates(_as_angles(rates) - reach).max())

    def interval_of(self, spread: Callable[[Array], Array]) -> Array:
        """The 95% interval of a spread, such as the Gini coefficient.

        Noise makes rates look more uneven, so bootstrap percentiles never reach a true zero. The
        lower bound therefore inverts a test: shrink the group rates towards their mean until only
        2.5% of resamples are as unequal as the observed ones.
        """
        if not len(self.rates):
            return np.full(2, np.nan)
        even = _as_angles(self.rates @ self.pairs / self.pairs.sum())
        systems = even + _WAYS[:, None] * (_as_angles(self.rates) - even)
        noisy = _as_rates(systems[:, None] + self._noise)
        seen = np.sort(np.nan_to_num(spread(noisy), nan=np.inf, posinf=np.inf), axis=1)
        reached = seen[:, int(0.975 * seen.shape[1])]
        way = int(np.argmax(reached >= spread(self.rates)))
        # One step further, since the true end lies between two steps.
        low = spread(_as_rates(systems[max(0, way - 1)]))
        return np.array([low, reached[-1]])

    @cached_property
    def _noise(self) -> Array:
        scale = 2 * np.sqrt((self.rates * (1 - self.rates)).clip(min=1 / self.pairs))
        # Draws cannot vary errors that never happened. Independent pairs would vary this much.
        lacking = np.sqrt((1 - self.design_effects).clip(min=0) / (4 * self.pairs))
        noise = self.deviations / scale
        noise += lacking * np.random.default_rng(0).standard_normal(noise.shape)
        return np.concatenate([noise, -noise])
