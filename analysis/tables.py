"""Tables as people save them: CSV, TSV and Parquet in, spreadsheet-safe CSV out."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable
from decimal import Decimal
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa

from analysis.errors import InputError, suggest

# Names and ids, which stay text even when they look like numbers (123e4567) or gaps (NA).
TEXT_COLUMNS = frozenset(
    {"baseline", "cell", "config", "dataset", "error", "group", "id", "identity", "label"}
    | {"method", "model", "name", "path", "postprocess", "run_id", "trial"}
)
GAPS = ("", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "#n/a", "n/a", "na", "nan", "null", "\\n")
_SAMPLE_ROWS = 200
# A spreadsheet runs such a cell as a formula, unless an apostrophe comes first.
_FORMULA = r"['\s]*[=+\-@]"


def _number_pattern(decimal: str, thousands: str) -> str:
    # No leading zeros, because 007 is an id.
    whole = rf"(?:0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:[{thousands} ][0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return rf"[+-]?(?:{digits}(?:[eE][+-]?[0-9]{{1,3}})?(?: ?%)?|[Ii]nf)"


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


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
        return _typed(_cells(_decode(content)), text, numeric)
    except (InputError, csv.Error, pa.ArrowException) as error:
        raise InputError(f"{path}: {error}") from error


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write a table whose text no spreadsheet will run. `read_table` undoes the escaping."""

    def escaped(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and re.match(_FORMULA, value) else value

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


def _read_parquet(path: Path, numeric: Collection[str]) -> pd.DataFrame:
    frame = pd.read_parquet(path)
    frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)
    wanted = {column_key(name) for name in numeric}
    for column in frame:
        if column_key(column) in wanted:
            try:
                frame[column] = pd.to_numeric(frame[column])
            except (ValueError, TypeError) as error:
                raise InputError(f"column '{column}' must hold numbers. {error}.") from error
    return frame


def _decode(content: bytes) -> str:
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not is_utf16 and b"\0" in content[:4096]:
        raise InputError("this is not a CSV, TSV or Parquet table. Save it as 'CSV UTF-8'.")
    try:
        return content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not UTF-8. Save the file as 'CSV UTF-8'.") from error


def _rows(content: str, delimiter: str) -> Iterable[tuple[int, list[str]]]:
    """The line number and cells of each row that holds anything, without trailing blanks."""
    reader = csv.reader(
        io.StringIO(content, newline=""), delimiter=delimiter, skipinitialspace=True
    )
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


def _cells(content: str) -> pd.DataFrame:
    """The text below the header, indexed by line number."""

    def split_rows(delimiter: str) -> int:
        sample = islice(_rows(content[:100_000], delimiter), _SAMPLE_ROWS)
        return sum(len(cells) > 1 for _, cells in sample)

    # On a tie the comma comes last, since it is the one that also occurs inside values.
    rows = list(_rows(content, max("\t;|,", key=split_rows)))
    if not rows:
        raise InputError("the file is empty.")
    widths = Counter(len(cells) for _, cells in rows[:_SAMPLE_ROWS])
    usual_width = max(widths, key=lambda width: (widths[width], width))
    # Titles above the header are narrower than the table.
    start = next(index for index, (_, cells) in enumerate(rows) if len(cells) >= usual_width)
    header_line, header = rows[start]
    if sum(bool(re.fullmatch("|".join(_NUMBER.values()), c)) for c in header) > len(header) / 2:
        raise InputError(
            f"line {header_line} holds numbers ({', '.join(header[:4])}) where the header should "
            "be. Give every column a name in the first row."
        )
    # A header comes again where files were joined end to end.
    body = {line: cells for line, cells in rows[start + 1 :] if cells != header}
    for line, cells in body.items():
        if len(cells) > len(header):
            raise InputError(
                f"line {line} has {len(cells)} values, ending in '{cells[-1]}', but the header has "
                f"{len(header)}. Put quotes around a value that holds the separator."
            )
        cells.extend([""] * (len(header) - len(cells)))
    names = [re.sub(f"^'({_FORMULA})", r"\1", name) for name in header]
    repeated = [name for name, count in Counter(names).items() if name and count > 1]
    if repeated:
        raise InputError(f"line {header_line} names '{repeated[0]}' twice. Rename one of them.")
    columns = [name or f"column {place}" for place, name in enumerate(names, 1)]
    frame = pd.DataFrame(list(body.values()), index=list(body), columns=columns, dtype=str)
    return frame[[c for c, name in zip(columns, names, strict=True) if name or any(frame[c])]]


def _typed(cells: pd.DataFrame, text: Collection[str], numeric: Collection[str]) -> pd.DataFrame:
    must_be_numbers = {column_key(name) for name in numeric}
    stay_text = (TEXT_COLUMNS | {column_key(name) for name in text}) - must_be_numbers
    filled = {
        column: _filled(cells[column]) for column in cells if column_key(column) not in stay_text
    }
    marks = {
        column: [mark for mark, pattern in _NUMBER.items() if values.str.fullmatch(pattern).all()]
        for column, values in filled.items()
    }
    marks_in_use = {fitting[0] for fitting in marks.values() if len(fitting) == 1}
    typed = {}
    for column, values in cells.items():
        required = column_key(column) in must_be_numbers
        # A column of nothing but "NA" is as likely a region as a gap.
        if marks.get(column) and (required or len(filled[column]) or not any(values)):
            mark = _decimal_mark(filled[column], marks[column], marks_in_use)
            typed[column] = _numbers(filled[column], mark).reindex(cells.index)
        elif required:
            raise _not_numbers(filled[column])
        else:
            typed[column] = _words(values, may_be_flags=column in filled)
    return pd.DataFrame(typed).reset_index(drop=True)


def _filled(values: pd.Series) -> pd.Series:
    values = values[~values.str.lower().isin(GAPS)].str.replace("\N{MINUS SIGN}", "-")
    return values.str.replace("[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]", " ", regex=True)


def _first(values: pd.Series) -> str:
    return f"line {values.index[0]} has '{values.iloc[0]}' in column '{values.name}'"


def _decimal_mark(values: pd.Series, fitting: list[str], marks_in_use: set[str]) -> str:
    """Where both marks fit a column, as they do 1,234, the other columns decide."""
    if len(fitting) == 1:
        return fitting[0]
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
    return plain.astype("int64" if is_whole else "float64")


def _not_numbers(values: pd.Series) -> InputError:
    misfits = min((values[~values.str.fullmatch(p)] for p in _NUMBER.values()), key=len)
    return InputError(
        f"{_first(misfits)}, which must hold numbers. "
        "Write a plain number with the column's decimal mark, or leave it empty."
    )


def _words(values: pd.Series, may_be_flags: bool) -> pd.Series:
    lowered = values.str.lower()
    if may_be_flags and lowered.isin(["true", "false", ""]).all():
        return lowered.map({"true": True, "false": False})
    return values.str.replace(f"^'({_FORMULA})", r"\1", regex=True).mask(values == "")
