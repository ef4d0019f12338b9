"""Names for a front's points: the cell, and the settings that tell its configurations apart."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from analysis.results.columns import CANDIDATE, row_label

# They tell any two floats apart.
_ALL_DIGITS = 17


def name_points(cells: pd.DataFrame, settings: list[str]) -> pd.Series:
    """From a row for each cell, configuration and post-processing."""
    labels = {}
    for (cell, postprocess), group in cells.groupby(["cell", "postprocess"], sort=False):
        name = row_label(cell, postprocess)
        varying = [key for key in settings if _varies(group[key])]
        is_plain = ~group["role"].isin(["search", CANDIDATE])
        digits = _digits(group[group["role"] == CANDIDATE], varying)
        for index, row in group.to_dict("index").items():
            detail = _short_settings(row, varying, digits)
            if is_plain[index] and is_plain.sum() == 1:
                detail = ""
            labels[index] = f"{name}: {detail}" if detail else name
    return pd.Series(labels, dtype=object)


def _varies(column: pd.Series) -> bool:
    """A setting that is the same in all of several trials that have it tells none of them apart."""
    return column.nunique() > 1 or column.count() == 1 < len(column)


def _digits(candidates: pd.DataFrame, keys: list[str]) -> int:
    """The fewest that give each candidate a name of its own, since results are looked up by it."""
    rows = candidates.to_dict("records") if len(candidates) > 1 else []
    for digits in range(2, _ALL_DIGITS):
        if len({_short_settings(row, keys, digits) for row in rows}) == len(rows):
            return digits
    return _ALL_DIGITS


def _short_settings(row: Mapping[Any, object], keys: list[str], digits: int) -> str:
    parts = []
    for key in keys:
        value = row[key]
        if isinstance(value, str) and value != "none":
            parts.append(value)  # a word such as semi_hard says what it sets
        elif pd.isna(value) is not True:
            parts.append(f"{short_key(key, keys)}={format_value(value, digits)}")
    return ", ".join(parts)


def short_key(key: str, keys: Iterable[str]) -> str:
    """The key's last part, unless another of the keys ends the same."""
    last = key.rpartition(".")[2]
    return last if sum(other.rpartition(".")[2] == last for other in keys) == 1 else key


def format_value(value: object, digits: int = 4) -> str:
    """A measure or a setting in a few characters. Whole numbers are never rounded."""
    if not isinstance(value, float):
        return str(value)
    if np.isnan(value):
        return "undefined"
    return f"{value:.0f}" if value.is_integer() or value >= 10**digits else f"{value:.{digits}g}"
