"""Numbers as the report prints them: one precision down a column, set by its uncertainty."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

UNDEFINED = "n/a"
_MINUS = "\N{MINUS SIGN}"


@dataclass(frozen=True)
class NumberFormat:
    """How the numbers of one column are printed."""

    decimals: int | None
    """The digits after the point, or None for scientific notation."""

    @classmethod
    def of(cls, values: pd.Series, widths: pd.Series) -> Self:
        """Show two significant digits of the median interval width, or else four of the values."""
        sizes, spans = (_positive(numbers) for numbers in (values, widths))
        if not len(sizes):
            return cls(3)
        if np.median(sizes) < 0.005:
            return cls(None)
        unit = np.median(spans) / 10 if len(spans) else np.median(sizes) / 1000
        fewest = 4 if np.median(sizes) < 0.1 else 3 if np.median(sizes) < 1 else 2
        return cls(int(np.clip(-np.floor(np.log10(unit)), fewest, 6)))

    def number(self, value: float, *, signed: bool = False) -> str:
        if pd.isna(value):
            return UNDEFINED
        sign = _MINUS if value < 0 else "+" if signed and value > 0 else ""
        if np.isinf(value):
            return f"{sign}\N{INFINITY}"
        if value == 0:
            return "0"
        # Never round to zero: the verdict depends on which side of zero an interval ends.
        if self.decimals is not None and round(value, self.decimals):
            return f"{sign}{abs(value):.{self.decimals}f}"
        digits, exponent = f"{abs(value):.{2 if self.decimals is None else 0}e}".split("e")
        return f"{sign}{digits}e{int(exponent)}"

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


def seed_count(counts: Collection[float]) -> str:
    ends = dict.fromkeys(f"{end(counts):.0f}" for end in (min, max))
    return f"{' to '.join(ends)} {'seed' if list(ends) == ['1'] else 'seeds'}"


def _positive(numbers: pd.Series) -> np.ndarray:
    sizes = np.abs(numbers.to_numpy(float, na_value=np.nan))
    return sizes[np.isfinite(sizes) & (sizes > 0)]
