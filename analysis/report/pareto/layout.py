"""Where a front's points lie in its panel, which have bars, and which get a name."""

import numpy as np
import pandas as pd

from analysis.fronts.from_table import LISTED
from analysis.measures.fairness import Array
from analysis.measures.metrics import METRICS, bounds_of
from analysis.report.style import scale_of
from analysis.results.columns import SEED_STD

# What a column's width has room for.
_MAX_NAMES, _MAX_BARS = 16, 3
# As shares of the points' range: the space around them, which is more at the top for names, and
# how far bars may stretch an axis.
_PADDING, _BAR_ROOM = np.array([[0.08, 0.08], [0.08, 0.24]]), 0.6
# The least range of an axis, in half-widths of a typical interval. It is the whole interval,
# unless the points are so many that they would then hide each other.
_NOISE_SHOWN, _NOISE_SHOWN_IN_A_CROWD, _CROWD = 2, 0.6, 8


class Layout:
    """Arrays are as [row, axis], in the axes' units. With one objective, x only parts the rows."""

    def __init__(self, rows: pd.DataFrame, names: list[str], columns_wide: float) -> None:
        self.is_named = _to_name(rows, int(_MAX_NAMES * columns_wide))
        self.is_far = _is_collapsed(rows) if names[-1] == "tmr" else np.zeros(len(rows), bool)
        rows = rows.assign(**{name: rows[name] + rows[f"{name}_shift"] for name in names})
        self._arrange(rows, names, columns_wide)
        # The scale can reach a far point after all. It then takes its true place.
        heights = rows[names[-1]].to_numpy(float) * self.scales[1]
        while (is_reached := self.is_far & (heights > self.limits[0, 1])).any():
            self.is_far = self.is_far & ~is_reached
            self._arrange(rows, names, columns_wide)

    def _arrange(self, rows: pd.DataFrame, names: list[str], columns_wide: float) -> None:
        # A table from elsewhere keeps its own units, and brings its own spread.
        is_listed = (rows["role"] == LISTED).any()
        self.scales = np.array([1, *(1 if is_listed else scale_of(name) for name in names)])[-2:]
        spreads = rows[[name + (SEED_STD if is_listed else "_margin") for name in names]]
        self.places, margins = (
            np.nan_to_num(np.column_stack(own).astype(float))[:, -2:] * self.scales
            for own in ([rows.index, rows[names]], [0 * rows.index, spreads])
        )
        self.has_bars = margins.any(axis=1) & ~self.is_far
        # The typical interval that the title states.
        noise = np.nan_to_num([0, *spreads.astype(float).median()])[-2:] * self.scales
        if not is_listed:
            # More bars would hide the points. The marks and the caption speak for the rest.
            margins[:, len(names) - 1] = 0
            most = (_MAX_BARS if self.is_named.all() else 1) * columns_wide
            self.has_bars &= self.has_bars.cumsum() <= most
        self.margins = margins * self.has_bars[:, None]
        self.places[self.is_far, 1] = self.places[~self.is_far, 1].min(initial=np.inf)
        self.limits = self._limits(noise, names) if len(rows) else np.array([[0.0, 0], [1, 1]])
        if self.is_far.any():
            # They stand in a strip below the others.
            height = np.ptp(self.limits[:, 1])
            self.limits[0, 1] = max(0, self.limits[0, 1] - 0.22 * height)
            self.places[self.is_far, 1] = self.limits[0, 1] + 0.09 * height

    def _limits(self, noise: Array, names: list[str]) -> Array:
        """The lower left and the upper right corner: near the points, and within what can be."""
        low, high = self.places.min(axis=0), self.places.max(axis=0)
        # Where the points are closer together than their noise, the scale must not magnify that.
        shown = _NOISE_SHOWN if len(self.places) < _CROWD else _NOISE_SHOWN_IN_A_CROWD
        span = np.maximum(high - low, shown * noise)
        span = np.where(span > 0, span, 0.2 * np.where(high == 0, 1, np.abs(high)))
        middle, sides = (low + high) / 2, np.array([[-1], [1]])
        reach = ((self.places - middle) * sides[:, None] + self.margins).max(axis=1) / span - 0.47
        limits = middle + sides * span * (0.5 + reach.clip(_PADDING, _BAR_ROOM))
        for axis, name in enumerate(names, 2 - len(names)):
            least, most = np.array(bounds_of(name)) * self.scales[axis]
            # A table from elsewhere may be in percent, and its own columns have no known range.
            ends = (most, 100, np.inf) if name in METRICS or scale_of(name) > 1 else (np.inf,)
            most = next(end for end in ends if high[axis] <= end)
            limits[:, axis] = limits[:, axis].clip(least if low[axis] >= least else None, most)
        return limits


def _is_collapsed(rows: pd.DataFrame) -> np.ndarray:
    """Models so far below the floor that a scale which held them would flatten all the others."""
    sound = rows.loc[~rows["below_floor"], "tmr"].astype(float)
    noise = np.nan_to_num(rows["tmr_margin"].median())
    # Near 100%, a multiple of the errors is far already.
    far = min(0.05 * sound.max(), 4 * abs(1 - sound.max()))
    lowest = sound.min() - max(sound.max() - sound.min(), far, 0.75 * noise)
    return (rows["below_floor"] & ~rows["is_baseline"] & (rows["tmr"] < lowest)).to_numpy()


def _to_name(rows: pd.DataFrame, most: int) -> np.ndarray:
    """Every confirmed point if they are few, or else each method's first and the best others."""
    is_confirmed = (rows["role"] != "search").to_numpy()
    if is_confirmed.sum() <= most or (rows["role"] == LISTED).all():
        return is_confirmed & (rows.index < 3 * most)
    wanted = rows["is_baseline"] | ~rows["method"].duplicated()
    more = (rows["on_front"] | rows["is_better"]) & ~wanted
    wanted |= more & (more.cumsum() <= most / 2 - wanted.sum())
    return is_confirmed & (wanted & (wanted.cumsum() <= most)).to_numpy()
