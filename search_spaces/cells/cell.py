"""A cell: a function from searched values and a seed to a recipe."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from search_spaces.cells.distributions import Choice, Distribution, Range
from search_spaces.cells.layers import SLOTS, Layer, entries, has_key, stack
from search_spaces.cells.resolution import resolve
from trainers.assembly import make_recipe
from trainers.data.study_data import StudyData
from trainers.identifiers import digest
from trainers.recipe import Recipe, stage_settings, total_epochs

# Searched values by dotted key. Only keys that exist for the other values are present.
Values = Mapping[str, Any]
Picker = Callable[[str, Distribution], Any]
_MAX_LISTED_POINTS = 2000


@dataclass(frozen=True, eq=False)
class Cell:
    name: str
    variant: str | None
    # The ablated values that apply here, by key.
    factors: Mapping[str, Any]
    layer: Layer
    # The keys that the variant sets itself, which neither `ablate` nor `search` may change.
    pinned: frozenset[str]
    data: StudyData
    # Where the study file lies.
    folder: Path
    space: Mapping[str, Distribution] = field(default_factory=dict)
    trials: int = 0
    baseline: str | None = None

    def settings(self, values: Values, with_inert: bool = False) -> dict[str, Any]:
        # Sorted, so that `head.margin` wins over a margin within a choice of `head`.
        searched = {
            dotted: given
            for key in sorted(values)
            for dotted, given in entries(key, values[key], self.space[key].place)
            if dotted == key or dotted not in self.pinned
        }
        return resolve(
            stack(self.layer, searched, keep=self.pinned), self.data, self.folder, with_inert
        )

    def recipe(self, values: Values, seed: int) -> Recipe:
        return make_recipe(self.settings(values), seed, self.data)

    @cached_property
    def searches_stage(self) -> bool:
        """Whether the pre-training depends on searched values, so that trials do not share it."""
        stages = [stage_settings(self.settings(corner)) for corner in self.corners()]
        return any(stage != stages[0] for stage in stages)

    @cached_property
    def longest_settings(self) -> dict[str, Any]:
        """The settings with the most epochs, which stand for a run that is still unknown."""
        candidates = [self.settings(corner) for corner in self.corners()]
        return max(candidates, key=total_epochs)

    @cached_property
    def key(self) -> str:
        """Identifies the cell's search under any name."""
        return digest(self.recipe({}, 0).config, {key: str(d) for key, d in self.space.items()})

    def draw(self, pick: Picker) -> Values:
        """Pick a value for each key that exists, given the values picked so far."""
        values: dict[str, Any] = {}
        while True:
            settings = self.settings(values)
            waiting = [
                key for key in self._ordered_keys if has_key(settings, key) and key not in values
            ]
            if not waiting:
                return {key: value for key, value in values.items() if has_key(settings, key)}
            values[waiting[0]] = pick(waiting[0], self.space[waiting[0]])

    def fit(self, values: Values, otherwise: Picker | None = None) -> Values | None:
        """The values as a point of this cell's space, or None if they lie outside it.

        A key that they lack takes the value that it has when it is not searched. With
        `otherwise`, a value outside the space is replaced by what that picks.
        """
        picked: dict[str, Any] = {}

        def pick(key: str, distribution: Distribution) -> Any:
            unsearched = self.settings(picked)
            value = values.get(key, unsearched.get(key))
            if isinstance(distribution, Range):
                fitting = [value] if value in distribution else []
            elif key in values:
                fitting = [option for option in distribution.options if option == value]
            else:
                fitting = [
                    option
                    for option in distribution.options
                    if self.settings({**picked, key: option}) == unsearched
                ]
            if not fitting and otherwise is not None:
                fitting = [otherwise(key, distribution)]
            # An empty list raises the LookupError.
            picked[key] = fitting[0]
            return picked[key]

        try:
            return self.draw(pick)
        except LookupError:
            return None

    @cached_property
    def all_points(self) -> list[Values] | None:
        """Every distinct configuration in the space, or None if there are too many."""
        options = [distribution.all_values or () for distribution in self.space.values()]
        if not 0 < math.prod(map(len, options)) <= _MAX_LISTED_POINTS:
            return None
        points = (self._restrict(point) for point in _product(self.space, options))
        return list({self.recipe(point, 0).config: point for point in points}.values())

    @cached_property
    def budget(self) -> int:
        """How many search trials the cell gets: `trials`, unless its space is smaller."""
        if not self.space:
            return 0
        return min(self.trials, len(self.all_points)) if self.all_points else self.trials

    def corners(self) -> Iterator[Values]:
        """Each combination of named choices, with each number in turn at its telling values."""
        named = [key for key in self._ordered_keys if _is_named(self.space[key])]
        numbers = {key: self.space[key].probes for key in self._ordered_keys[len(named) :]}
        for point in _product(named, [self.space[key].probes for key in named]):
            # A searched key's unsearched value may never run, so it must not be what is checked.
            point |= {key: probes[0] for key, probes in numbers.items()}
            yield point
            for key, probes in numbers.items():
                yield from ({**point, key: value} for value in probes[1:])

    def _restrict(self, point: Values) -> Values:
        settings = self.settings(point)
        return {key: value for key, value in point.items() if has_key(settings, key)}

    @cached_property
    def _ordered_keys(self) -> list[str]:
        # Components and named choices decide which other keys exist, so they come first.
        return sorted(self.space, key=lambda k: (not _is_named(self.space[k]), k not in SLOTS, k))


def _is_named(distribution: Distribution) -> bool:
    return isinstance(distribution, Choice) and any(
        type(option) not in (int, float) for option in distribution.options
    )


def _product(keys: Any, options: Any) -> Iterator[dict[str, Any]]:
    return (dict(zip(keys, values, strict=True)) for values in itertools.product(*options))
