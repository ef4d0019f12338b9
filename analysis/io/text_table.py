"""How a table is written as text: its separator, its header, its rows and its numbers."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from analysis.errors import InputError
from analysis.io.names import MISSING
from analysis.io.text_lists import text_blocks

MAX_COLUMNS = 10_000
# D stands for the decimal mark, and T for the other one. No leading zeros, because 007 is an id.
_DIGITS = r"(?:0|[1-9][0-9]*|[1-9][0-9]{0,2}(?:[T ][0-9]{3})+)(?:[D][0-9]*)?|[D][0-9]+"
_PATTERN = rf"[+-]?(?:(?:{_DIGITS})(?:[eE][+-]?[0-9]{{1,3}})?(?: ?%)?|[Ii]nf)"
NUMBER = {mark: _PATTERN.replace("D", mark).replace("T", other) for mark, other in (".,", ",.")}
# Layouts whose header omits the first column: a header for it, their top lines, and a row's name.
_UNNAMED_FIRST_COLUMNS = (
    # CelebA's lists give the number of images, then the headers of all but the file names.
    ("image_id", r"\A\s*\d+\s*\n.+\n+ *\S+\.", r"(?im)^ *(\S+\.(?:jpe?g|png))\s"),
    # R quotes its headers and its row numbers, but no other numbers.
    ("", r'(?m)^"\D.*\n+"\d', r'(?m)^"(\d+)"\s'),
)


class TextTable:
    """An open table. A file separated by spaces may lack its header, if one of `implied` fits."""

    def __init__(self, path: Path, implied: Sequence[list[str]] = ()) -> None:
        self._blocks = text_blocks(path)
        _, first = next(self._blocks, (None, ""))
        self._sep = _separator(first)
        self._header_line, self._header = _header(first, self._sep, implied)
        self._names = pd.Index(name or f"column {n}" for n, name in enumerate(self._header, 1))
        if len(self._names) > MAX_COLUMNS:
            raise InputError(f"it has {len(self._names):,} columns. The limit is {MAX_COLUMNS:,}.")
        if len(twice := self._names[self._names.duplicated()]):
            raise InputError(f"line {self._header_line} names '{twice[0]}' twice. Rename one.")
        self.sample = self._split(first, 1)
        self.marks = set(map(number_marks, set(self.sample.to_numpy().flat))) & set(NUMBER)

    def blocks(self, columns: list[str]) -> Iterator[pd.DataFrame]:
        """These columns as text, indexed by line. Only blank rows and headers are left out."""
        yield self.sample[columns]
        yield from (self._split_quickly(block, lines, columns) for lines, block in self._blocks)

    def _split(self, block: str, start: int) -> pd.DataFrame:
        width, body = len(self._header), {}
        for line, cells in _rows(block, self._sep, start):
            if any("\n" in cell and cell.count(self._sep) >= width - 1 for cell in cells):
                raise InputError(f"line {line} opens a quote that swallows other rows. Close it.")
            if line > self._header_line and cells != self._header:
                if len(cells) > width:
                    raise InputError(f"line {line} has {len(cells)} values for {width} headers.")
                body[line] = cells + [""] * (width - len(cells))
        return pd.DataFrame([*body.values()], [*body], self._names, str).rename_axis("line")

    def _split_quickly(self, block: str, lines: range, columns: list[str]) -> pd.DataFrame:
        """What `_split` gives, at Arrow's speed, if each line is a full row of data."""
        # Separators at the end of the lines make further columns, which must be empty.
        width = len(next(csv.reader([block[: block.find("\n")]], delimiter=self._sep)))
        extra = [f"\n{place}" for place in range(len(self._names), width)]
        types = dict.fromkeys(columns, pa.large_string()) | dict.fromkeys(extra, pa.null())
        read = ReadOptions(column_names=[*self._names, *extra], block_size=1 << 26)
        parse = ParseOptions(delimiter=self._sep)
        convert = ConvertOptions(column_types=types, include_columns=types, null_values=[""])
        with suppress(pa.ArrowInvalid):
            table = read_csv(pa.py_buffer(block.encode()), read, parse, convert)
            cells = table.select(columns).to_pandas()
            if not block.isascii() or any(mark in block for mark in ' \t"' if mark != self._sep):
                cells = cells.apply(lambda column: column.str.strip())
            is_data = any(not cells[name].isin(["", name]).any() for name in columns)
            has_late_quote = '"' in block and ' "' in block  # which Arrow does not take for one
            if is_data and not has_late_quote and len(cells) == len(lines):
                return cells.set_axis(pd.Index(lines, name="line"))
        return self._split(block, lines.start)[columns]


def number_marks(cell: str) -> str:
    """The decimal marks under which a cell is a number: none, one, or both as for 1,234."""
    return "".join(mark for mark, pattern in NUMBER.items() if re.fullmatch(pattern, cell))


def read_numbers(cells: pd.Series, in_use: set[str]) -> pd.Series:
    """Percentages become fractions. Where both marks fit, the one that the table uses decides."""
    values = cells.dropna().astype(str)
    values = values[~values.isin(MISSING)].str.replace("\N{MINUS SIGN}", "-")
    values = values.str.replace("[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]", " ", regex=True)
    misfits = {mark: values[~values.str.fullmatch(pattern)] for mark, pattern in NUMBER.items()}
    mark = min(NUMBER, key=lambda mark: (len(misfits[mark]), in_use != {mark}))
    _refuse(misfits[mark], f". The column '{cells.name}' must hold numbers, with one decimal mark")
    if not any(map(len, misfits.values())) and len(in_use) != 1:
        doubtful = values[values.str.contains("[.,]" if in_use else ",")]
        _refuse(doubtful, ", which could be decimals or thousands. Use only decimal points")
    plain = values.str.replace(f"[^0-9eE%Iinf{mark}-]", "", regex=True).str.replace(",", ".")
    if (is_percent := plain.str.endswith("%")).any():
        _refuse(values[~is_percent], ", among percentages. Write them all with % or all without")
        plain = plain.map(lambda value: str(Decimal(value[:-1]) / 100))
    kind = "int64" if len(plain) and plain.str.fullmatch("-?[0-9]{1,18}").all() else "float64"
    return plain.astype(f"{kind}[pyarrow]").astype(kind).reindex(cells.index)


def _refuse(bad: pd.Series, why: str) -> None:
    for place, value in bad.head(1).items():
        raise InputError(f"{bad.index.name} {place} has '{value}' in column '{bad.name}'{why}.")


def _rows(text: str, separator: str, start: int = 1) -> Iterator[tuple[int, list[str]]]:
    """The first line and the cells of each row that holds anything, without trailing blanks."""
    reader, line = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), start
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = start + reader.line_num
    except csv.Error as error:
        raise InputError(f"line {line} has a quote that is not closed, or a huge cell.") from error


def _separator(text: str) -> str:
    """The mark that most lines hold. On a tie the comma loses, since it also occurs in values."""
    lines = [line for line in text.split("\n", 200)[:200] if line.strip()]
    best = max("\t;|,", key=lambda mark: sum(mark in line for line in lines))
    spaced = sum(any(map(number_marks, line.split())) for line in lines if " " in line.strip())
    return " " if sum(best in line for line in lines) < len(lines) / 2 <= spaced else best


def _header(text: str, separator: str, implied: Sequence[list[str]]) -> tuple[int, list[str]]:
    """The first row that is as wide as most others. Above it are titles, or bob's comments."""
    rows = [row for row in _rows(text, separator) if separator != " " or row[1][0][:1] != "#"]
    if not rows:
        raise InputError("the file is empty.")
    width = pd.Series(len(cells) for _, cells in rows).mode().max()
    place = next(place for place, (_, cells) in enumerate(rows) if len(cells) >= width)
    line, cells = rows[place]
    if place and len(rows[place - 1][1]) == width - 1 and any(map(number_marks, cells)):
        for first, top, row_name in _UNNAMED_FIRST_COLUMNS if separator in " \t" else ():
            if re.search(top, text) and len(set(re.findall(row_name, text))) == len(rows[place:]):
                return rows[place - 1][0], [first, *rows[place - 1][1]]
        raise InputError(f"line {line} has {width} values for {width - 1} headers.")
    for header in implied if separator == " " else ():
        if len(header) == width and (number_marks(cells[-1]) or cells[-1] == "nan"):
            return line - 1, header
    if sum(bool(number_marks(cell)) for cell in cells) > len(cells) / 2:
        raise InputError(f"line {line} holds numbers where the header should be. Name each column.")
    return line, cells
