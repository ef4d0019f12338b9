"""Whole counts from shares."""

import numpy as np
from numpy.typing import NDArray


def by_largest_remainder(exact: NDArray[np.floating]) -> NDArray[np.int64]:
    """Round to integers while keeping the sum, which must be whole. Earlier entries win ties."""
    counts = np.floor(exact + 1e-6).astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: round(exact.sum()) - counts.sum()]] += 1
    return counts
