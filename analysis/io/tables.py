"""Reads a whole table with its columns typed, finds columns by name, and writes CSV safely."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.errors import InputError, suggest
from analysis.io.names import MISSING, name_key
from analysis.io.text_lists import reading
from analysis.io.text_table import NUMBER, TextTable, read_numbers
from analysis.protocols.labels import CROSSING, UNGROUPED

MAX_GROUPS = 200
# Columns of names and ids, which stay text even if they look like numbers (123e4567).
_NAMES = {"baseline", "cell", "config", "dataset", "error", "group", "id", "identity", "label"}
_NAMES |= {"method", "model", "name", "path", "postprocess", "run_id", "trial"}
_FORMULA = r"['\s]*[=+\-@]"  # how a cell starts that a spreadsheet would run


def read_table(
    path: Path, *, text: Collection[str] = (), numeric: Collection[str] = ()
) -> pd.DataFrame:
    """Columns named in `text` stay text, and any that are named in `numeric` must hold numbers."""
    required, stay_text = set(map(column_key, numeric)), _NAMES | set(map(column_key, text))
    with reading(path):
        if is_parquet(path):
            frame = with_plain_columns(pd.read_parquet(path))
            for name in frame.select_dtypes(exclude=["number", "bool"]):
                if column_key(name) in required:
                    frame[name] = read_numbers(frame[name].rename_axis("index"), set())
            return frame
        table, typed = TextTable(path), {}
        for name, cells in pd.concat(table.blocks(list(table.sample))).items():
            key, filled = column_key(name), cells[~cells.isin(MISSING)]
            are_numbers = (filled.str.fullmatch(pattern).all() for pattern in NUMBER.values())
            if key in required or (key not in stay_text and any(are_numbers)):
                column = read_numbers(cells, table.marks)
            elif key not in stay_text and filled.str.lower().isin(["true", "false"]).all():
                column = filled.str.lower() == "true"
            else:
                column = filled.str.replace(f"^'({_FORMULA})", r"\1", regex=True)
            if len(filled) or not re.fullmatch("column [0-9]+", name):
                typed[re.sub(f"^'({_FORMULA})", r"\1", name)] = column.reindex(cells.index)
    return pd.DataFrame(typed).reset_index(drop=True)


def is_parquet(path: Path) -> bool:
    return path.is_file() and np.fromfile(path, np.uint8, 4).tobytes() == b"PAR1"


def with_plain_columns(table: pd.DataFrame) -> pd.DataFrame:
    """The table with every header as text, and with a named index turned into a column."""
    is_new = [name is not None and name not in table for name in table.index.names]
    return table.reset_index(drop=not all(is_new)).rename(columns=str)


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write a table whose text no spreadsheet will run. `read_table` undoes the escaping."""
    texts = dict.fromkeys(frame.select_dtypes(exclude=["number", "bool"]), object)
    safe = frame.astype(texts).replace(f"^({_FORMULA})", r"'\1", regex=True)
    safe = safe.rename(columns=lambda name: re.sub(f"^({_FORMULA})", r"'\1", str(name)))
    content = safe.to_csv(index=False, lineterminator="\r\n")
    # Excel needs the byte order mark to read accents, and scripts are better off without it.
    path.write_bytes(content.encode("utf-8" if content.isascii() else "utf-8-sig"))


def column_key(name: str) -> str:
    """A header without its case, spacing, percent unit and arrows: `TMR (%) ↑` gives `tmr`."""
    return "_".join(re.sub(r"[(\[]?[%↑↓][)\]]?", "", name_key(name)).replace("-", " ").split())


def find_column(columns: Iterable[str], name: str) -> str:
    """The header that `name` means, however it is capitalised."""
    if name in (headers := list(columns)):
        return name
    matches = [header for header in headers if column_key(header) == column_key(name)]
    if len(matches) > 1:
        raise InputError(f"'{name}' could be '{matches[0]}' or '{matches[1]}'. Rename one.")
    if not matches:
        raise InputError(f"There is no column '{name}'. {suggest(name, headers)}")
    return matches[0]


def cross_columns(
    columns: Sequence[pd.Categorical], rows: int
) -> tuple[NDArray[np.int32], tuple[str, ...]]:
    """Each row's combination of classes, and their names, as in `Asian/Female`. Allows no gaps."""
    combination = np.zeros(rows, np.int64)
    combined: list[tuple[str, ...]] = [()]
    for column in columns:
        classes, count = list(map(str, column.categories)), len(column.categories)
        combination, found = pd.factorize(combination * count + column.codes, sort=True)
        combined = [(*combined[code // count], classes[code % count]) for code in found]
    return combination.astype(np.int32), tuple(CROSSING.join(own) or UNGROUPED for own in combined)
