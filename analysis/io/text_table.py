"""Splits a text table into cells: its separator, its header, and each row's line number."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import pandas as pd

from analysis.errors import InputError

FORMULA = r"['\s]*[=+\-@]"
"""How a cell starts that a spreadsheet would run as a formula, unless it is escaped."""
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 1 << 17
_BLOCK_CHARACTERS = 1 << 23


def _number_pattern(decimal: str, thousands: str) -> str:
    # No leading zeros, because 007 is an id.
    whole = rf"(?:0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:[{thousands} ][0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return rf"[+-]?(?:{digits}(?:[eE][+-]?[0-9]{{1,3}})?(?: ?%)?|[Ii]nf)"


NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
"""The regular expression of a number, by decimal mark."""


@dataclass(frozen=True)
class Dialect:
    """How one text table is written: its delimiter and its header. `find_dialect` detects it."""

    delimiter: str
    header: list[str]
    header_line: int
    """The header's line number. The rows start below it."""

    @property
    def columns(self) -> list[str]:
        names = (re.sub(f"^'({FORMULA})", r"\1", name) for name in self.header)
        return [name or f"column {place}" for place, name in enumerate(names, 1)]

    def cells(self, text: str, lines_before: int = 0) -> pd.DataFrame:
        """The rows below the header, as text, indexed by line number."""
        body = {
            line: cells
            for line, cells in split_rows(text, self.delimiter, lines_before)
            # A header comes again where files were joined end to end.
            if line > self.header_line and cells != self.header
        }
        for line, cells in body.items():
            if len(cells) > len(self.header):
                raise InputError(
                    f"line {line} has {len(cells)} values, ending in '{cells[-1]}', but the header "
                    f"has {len(self.header)}. Put quotes around a value that holds the separator."
                )
            cells.extend([""] * (len(self.header) - len(cells)))
        return pd.DataFrame(list(body.values()), index=list(body), columns=self.columns, dtype=str)


def text_blocks(file: io.BufferedIOBase) -> Iterator[tuple[range, str]]:
    """Blocks of whole rows, with their line numbers. The first is small, and shows the dialect."""
    buffered = io.BufferedReader(file)
    start = buffered.peek()[:4096]
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not is_utf16 and b"\0" in start:
        raise InputError("this is not a CSV, TSV or Parquet table. Save it as 'CSV UTF-8'.")
    # Bad bytes pass as surrogates, so that their line can be named.
    encoding = ("utf-16", "replace") if is_utf16 else ("utf-8-sig", "surrogateescape")
    text, size, first = io.TextIOWrapper(buffered, *encoding), _SAMPLE_CHARACTERS, 1
    while block := text.read(size) + text.readline():
        # A quoted cell may go on in the next line.
        if '"' in block and block.count('"') % 2:
            for line in islice(text, _SAMPLE_ROWS):
                block += line
                if line.count('"') % 2:
                    break
        if not block.isascii() and (bad := re.search("[\udc80-\udcff]", block)):
            number = first + block.count("\n", 0, bad.start())
            raise InputError(f"line {number} is not UTF-8. Save the file as 'CSV UTF-8'.")
        lines = range(first, first + block.count("\n", 0, -1) + 1)
        yield lines, block
        size, first = _BLOCK_CHARACTERS, lines.stop


def split_rows(text: str, delimiter: str, lines_before: int = 0) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row that holds anything, without trailing blanks."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield lines_before + reader.line_num, cells


def share_split(text: str, delimiter: str) -> float:
    """The share of the first rows that this delimiter splits."""
    sample = islice(split_rows(text[:_SAMPLE_CHARACTERS], delimiter), _SAMPLE_ROWS)
    is_split = [len(cells) > 1 for _, cells in sample]
    return sum(is_split) / max(1, len(is_split))


def find_delimiter(text: str) -> str:
    # On a tie the comma comes last, since it is the one that also occurs inside values.
    return max("\t;|,", key=lambda delimiter: share_split(text, delimiter))


def first_full_row(text: str, delimiter: str) -> tuple[int, list[str]]:
    """The line number and cells of the header: the first row as wide as most others.

    This skips titles above the header, which are narrower than the table.
    """
    rows = list(islice(split_rows(text, delimiter), _SAMPLE_ROWS))
    if not rows:
        raise InputError("the file is empty.")
    widths = Counter(len(cells) for _, cells in rows)
    usual_width = max(widths, key=lambda width: (widths[width], width))
    return next(row for row in rows if len(row[1]) >= usual_width)


def is_number(cell: str) -> bool:
    return any(re.fullmatch(pattern, cell) for pattern in NUMBER.values())


def find_dialect(text: str, delimiter: str | None = None) -> Dialect:
    delimiter = delimiter or find_delimiter(text)
    line, header = first_full_row(text, delimiter)
    if sum(map(is_number, header)) > len(header) / 2:
        raise InputError(
            f"line {line} holds numbers ({', '.join(header[:4])}) where the header should "
            "be. Give every column a name in the first row."
        )
    dialect = Dialect(delimiter, header, line)
    if repeated := [name for name, count in Counter(dialect.columns).items() if count > 1]:
        raise InputError(f"line {line} names '{repeated[0]}' twice. Rename one of them.")
    return dialect
