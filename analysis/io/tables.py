"""Reads CSV, TSV and Parquet tables as spreadsheets save them, and writes CSV safely."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from analysis.errors import InputError, suggest
from analysis.io.text_table import FORMULA, NUMBER, Dialect, find_dialect, text_blocks
from analysis.protocols.labels import CROSSING, UNGROUPED

TEXT_COLUMNS = frozenset(
    {"baseline", "cell", "config", "dataset", "error", "group", "id", "identity", "label"}
    | {"method", "model", "name", "path", "postprocess", "run_id", "trial"}
)
"""Columns of names and ids, which stay text even if they look like numbers (123e4567) or NA."""
GAPS = ("", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "#n/a", "n/a", "na", "nan", "null", "\\n")
"""What a missing value may look like, in lower case."""
MAX_GROUPS = 200
# So many of a column's values are tried first, to rule a decimal mark out quickly.
_SAMPLE_VALUES = 100


def read_table(
    path: Path, *, text: Collection[str] = (), numeric: Collection[str] = ()
) -> pd.DataFrame:
    """A CSV, TSV or Parquet file. Headers keep their case: look them up with `find_column`.

    Columns named in `text` stay text, as `TEXT_COLUMNS` do. Those named in `numeric` must hold
    numbers, if the file has them. Percentages become fractions.
    """
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        if content.startswith(b"PAR1") or path.suffix.lower() in (".parquet", ".pq"):
            return _read_parquet(path, numeric)
        return _typed(_cells(content), text, numeric)
    except (InputError, csv.Error, pa.ArrowException) as error:
        raise InputError(f"{path}: {error}") from error


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write a table whose text no spreadsheet will run. `read_table` undoes the escaping."""

    def escaped(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and re.match(FORMULA, value) else value

    safe = frame.copy()
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        values = [escaped(value) for value in frame[column]]
        safe[column] = pd.Series(values, index=frame.index, dtype=object)
    content = safe.rename(columns=escaped).to_csv(index=False, lineterminator="\r\n")
    # Excel needs the byte order mark to read accents, and scripts are better off without it.
    path.write_bytes(content.encode("utf-8" if content.isascii() else "utf-8-sig"))


def column_key(name: str) -> str:
    """A header without its case, spacing, percent unit and arrows: `TMR (%) ↑` gives `tmr`."""
    bare = re.sub(r"[(\[]?[%↑↓][)\]]?", "", name.casefold())
    return "_".join(bare.replace("-", " ").split())


def with_plain_columns(table: pd.DataFrame) -> pd.DataFrame:
    """The table with every header as text, and with a named index turned into a column."""
    is_new = [name is not None and name not in table for name in table.index.names]
    return table.reset_index(drop=not all(is_new)).rename(columns=str)


def find_column(columns: Iterable[str], name: str) -> str:
    """The header that `name` means, however it is capitalised."""
    headers = list(columns)
    if name in headers:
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
    """Each row's combination of classes, and the names of those that occur, as in `Asian/Female`.

    No column may have a gap. With no columns at all, the `rows` form one group.
    """
    combination = np.zeros(rows, np.int64)
    combined: list[tuple[str, ...]] = [()]
    for column in columns:
        count = len(column.categories)
        # In place, since a score file may have tens of millions of rows.
        combination *= count
        combination += column.codes
        found = np.sort(pd.unique(combination))
        combination = np.searchsorted(found, combination)
        classes = list(map(str, column.categories))
        combined = [(*combined[code // count], classes[code % count]) for code in found]
    return combination.astype(np.int32), tuple(CROSSING.join(own) or UNGROUPED for own in combined)


def decimal_mark(cells: pd.DataFrame, column: str) -> str:
    """The decimal mark of a column of text cells, which must hold numbers."""
    marks = {name: _fitting_marks(_filled(cells[name])) for name in cells}
    if not marks[column]:
        raise _not_numbers(_filled(cells[column]))
    return _decimal_mark(_filled(cells[column]), marks)


def read_numbers(cells: pd.Series, mark: str) -> pd.Series:
    """The numbers in text cells that are indexed by line. Gaps become NaN."""
    filled = _filled(cells)
    if not filled.str.fullmatch(NUMBER[mark]).all():
        raise _not_numbers(filled, mark)
    return _numbers(filled, mark).reindex(cells.index)


def _read_parquet(path: Path, numeric: Collection[str]) -> pd.DataFrame:
    frame = with_plain_columns(pd.read_parquet(path))
    wanted = {column_key(name) for name in numeric}
    for column in frame:
        if column_key(column) in wanted:
            try:
                frame[column] = pd.to_numeric(frame[column])
            except (ValueError, TypeError) as error:
                raise InputError(f"column '{column}' must hold numbers. {error}.") from error
    return frame


def _cells(content: bytes) -> pd.DataFrame:
    text = "".join(block for _, block in text_blocks(io.BytesIO(content)))
    dialect = find_dialect(text)
    if (cells := _regular_cells(text, dialect)) is None:
        cells = dialect.cells(text)
    named = zip(dialect.columns, dialect.header, strict=True)
    return cells[[column for column, name in named if name or any(cells[column])]]


def _regular_cells(text: str, dialect: Dialect) -> pd.DataFrame | None:
    """What `dialect.cells` gives, at Arrow's speed, if each line is a row of the header's width."""
    # Arrow does not take a quote after a space as one, and drops a byte order mark.
    if ' "' in text or "\ufeff" in text:
        return None
    body = (
        "".join(text.split("\n", dialect.header_line)[dialect.header_line :]).rstrip("\n").encode()
    )
    names, first = dialect.columns, dialect.header_line + 1
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(column_names=names, use_threads=False),
            arrow_csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=True),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != body.count(b"\n") + 1:
        return None
    cells = pd.DataFrame({name: table[name].to_pandas().astype(str).str.strip() for name in names})
    cells.index += first
    is_row = (cells != "").any(axis=1) & (cells != dialect.header).any(axis=1)
    return cells if is_row.all() else cells[is_row]


def _typed(cells: pd.DataFrame, text: Collection[str], numeric: Collection[str]) -> pd.DataFrame:
    """Convert each column of text cells to numbers, booleans or text."""
    must_be_numbers = {column_key(name) for name in numeric}
    stay_text = (TEXT_COLUMNS | {column_key(name) for name in text}) - must_be_numbers
    filled = {
        column: _filled(cells[column]) for column in cells if column_key(column) not in stay_text
    }
    marks = {column: _fitting_marks(values) for column, values in filled.items()}
    typed = {}
    for column, values in cells.items():
        required = column_key(column) in must_be_numbers
        # A column of nothing but "NA" is as likely a region as a gap.
        if marks.get(column) and (required or len(filled[column]) or not any(values)):
            mark = _decimal_mark(filled[column], marks)
            typed[column] = _numbers(filled[column], mark).reindex(cells.index)
        elif required:
            raise _not_numbers(filled[column])
        else:
            typed[column] = _words(values, may_be_flags=column in filled)
    return pd.DataFrame(typed).reset_index(drop=True)


def _filled(values: pd.Series) -> pd.Series:
    """The cells that are not gaps, with Unicode minus signs and spaces made ASCII."""
    if (is_gap := values.str.lower().isin(GAPS)).any():
        values = values[~is_gap]
    if not values.str.contains("[^ -~]").any():
        return values
    values = values.str.replace("\N{MINUS SIGN}", "-")
    return values.str.replace("[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]", " ", regex=True)


def _first(values: pd.Series) -> str:
    return f"line {values.index[0]} has '{values.iloc[0]}' in column '{values.name}'"


def _fitting_marks(values: pd.Series) -> list[str]:
    """The decimal marks under which every value is a number."""
    parts = (values.head(_SAMPLE_VALUES), values)
    return [
        mark
        for mark, pattern in NUMBER.items()
        if all(part.str.fullmatch(pattern).all() for part in parts)
    ]


def _decimal_mark(values: pd.Series, marks: dict[str, list[str]]) -> str:
    """Where both marks fit a column, as they do 1,234, the other columns decide."""
    if len(marks[values.name]) == 1:
        return marks[values.name][0]
    marks_in_use = {fitting[0] for fitting in marks.values() if len(fitting) == 1}
    if len(marks_in_use) == 1:
        return next(iter(marks_in_use))
    doubtful = values[values.str.contains(",")]
    if len(doubtful):
        raise InputError(
            f"{_first(doubtful)}, where the comma could mark decimals or thousands. "
            "Use a decimal point and no thousands separator."
        )
    return "."


def _numbers(values: pd.Series, decimal: str) -> pd.Series:
    thousands = "," if decimal == "." else "."
    plain = values.str.replace(f"[{thousands} +]", "", regex=True).str.replace(",", ".")
    is_percent = plain.str.endswith("%")
    if is_percent.any():
        if not is_percent.all():
            raise InputError(
                f"{_first(values[~is_percent])}, among percentages such as "
                f"'{values[is_percent].iloc[0]}'. Write them all with % or all without."
            )
        return plain.map(lambda value: float(Decimal(value[:-1]) / 100))
    is_whole = len(plain) and plain.str.fullmatch("-?[0-9]{1,18}").all()
    kind = "int64" if is_whole else "float64"
    return pd.Series(
        pa.array(plain, pa.large_string()).cast(kind).to_numpy(),
        plain.index,
        kind,
        plain.name,
        copy=True,
    )


def _not_numbers(values: pd.Series, marks: Iterable[str] = NUMBER) -> InputError:
    misfits = min((values[~values.str.fullmatch(NUMBER[mark])] for mark in marks), key=len)
    return InputError(
        f"{_first(misfits)}, which must hold numbers. "
        "Write a plain number with the column's decimal mark, or leave it empty."
    )


def _words(values: pd.Series, may_be_flags: bool) -> pd.Series:
    """A text column, with `write_csv`'s escaping undone. It may turn out to hold booleans."""
    lowered = values.str.lower()
    if may_be_flags and lowered.isin(["true", "false", ""]).all():
        return lowered.map({"true": True, "false": False})
    is_empty = values == ""
    if values.str.startswith("'").any():
        values = values.str.replace(f"^'({FORMULA})", r"\1", regex=True)
    return values.mask(is_empty)
