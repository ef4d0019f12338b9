"""Numbers as the report prints them: one precision down a column, set by its uncertainty."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

UNDEFINED = "n/a"
_MINUS = "\N{MINUS SIGN}"


@dataclass(frozen=True)
class NumberFormat:
    """How the numbers of one column are printed."""

    decimals: int

    @classmethod
    def of(cls, values: pd.Series, widths: pd.Series, digits: int = 2) -> Self:
        """Show this many significant digits of the median interval width, and one more of the
        lower quartile of the values. Without intervals, show two more of that.
        """
        sizes, spans = (_positive(numbers) for numbers in (values, widths))
        if not len(sizes):
            return cls(digits + 1)
        size = np.quantile(sizes, 0.25)
        unit = min(np.median(spans), size / 10) if len(spans) else size / 100
        return cls(int(np.clip(digits - 1 - np.floor(np.log10(unit)), 1, 9)))

    def number(self, value: float, *, signed: bool = False) -> str:
        """What rounds to zero keeps its sign, since a verdict depends on it."""
        if pd.isna(value):
            return UNDEFINED
        sign = _MINUS if value < 0 else "+" if signed and value > 0 else ""
        return sign + ("\N{INFINITY}" if np.isinf(value) else f"{abs(value):.{self.decimals}f}")

    def interval(self, low: float, high: float, *, signed: bool = False) -> list[str]:
        """The interval as a list of one line for `Entry.details`, or [] if there is none."""
        if pd.isna(low) and pd.isna(high):
            return []
        return [f"[{self.number(low, signed=signed)}, {self.number(high, signed=signed)}]"]


def count(value: float | None) -> str:
    """Format a count. A mean over seeds keeps one decimal if it is below 100."""
    if value is None or pd.isna(value):
        return UNDEFINED
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.1f}"


def _positive(numbers: pd.Series) -> np.ndarray:
    sizes = np.abs(numbers.to_numpy(float, na_value=np.nan))
    return sizes[np.isfinite(sizes) & (sizes > 0)]
