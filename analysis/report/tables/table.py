"""A table of the report, which a page, LaTeX, Markdown and CSV all show."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Literal

import pandas as pd

from analysis.report.style import one_line


@dataclass(frozen=True)
class Column:
    """A column's title, and the kind of content, which decides its alignment and wrapping."""

    title: str
    kind: Literal["text", "word", "number"] = "number"
    """`text` may wrap over lines, and `word` may not."""
    span: str = ""
    """A heading above the title, which neighbouring columns share."""


@dataclass(frozen=True)
class Entry:
    """What one row shows in one column."""

    text: str
    details: Sequence[str] = ()
    """Smaller lines below the text, such as its interval."""
    footnotes: Sequence[str] = ()
    tone: str = ""
    mark: str = ""
    """A sign after the text, which the table's notes explain."""


Row = Sequence[Entry]


@dataclass(frozen=True)
class Table:
    """A table's content, from which its HTML, LaTeX, Markdown and CSV forms are all written."""

    name: str
    caption: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    values: pd.DataFrame
    """The unrounded numbers, for the CSV file."""
    notes: Sequence[str] = ()
    is_compact: bool = False
    """True if each entry is one line."""

    @cached_property
    def footnotes(self) -> dict[str, int]:
        sentences = dict.fromkeys(n for row in self.rows for entry in row for n in entry.footnotes)
        return {sentence: number for number, sentence in enumerate(sentences, 1)}

    @property
    def spans(self) -> list[tuple[str, int]]:
        return spans_of(self.columns)

    def shown(self, rows: Sequence[Row] | None = None) -> tuple[list[Row], list[str]]:
        """These rows, or all, and their notes. A first entry that repeats is left blank."""
        rows, numbers = self.rows if rows is None else rows, self.footnotes

        def marked(entry: Entry) -> Entry:
            marks = ", ".join(map(str, sorted(numbers[sentence] for sentence in entry.footnotes)))
            details = [*entry.details, f"but see ({marks})"] if marks else entry.details
            return replace(entry, details=details)

        shown: list[Row] = [
            [Entry("") if index and row[0] == rows[index - 1][0] else row[0], *map(marked, row[1:])]
            for index, row in enumerate(rows)
        ]
        used = {note for row in rows for entry in row for note in entry.footnotes}
        notes = [f"({number}) {note}" for note, number in numbers.items() if note in used]
        return shown, [*notes, *self.notes]


def spans_of(columns: Iterable[Column]) -> list[tuple[str, int]]:
    """Each shared heading and its number of columns, or nothing if no column has one."""
    spans = [(title, len(list(own))) for title, own in groupby(c.span for c in columns)]
    return spans if any(title for title, _ in spans) else []


def to_markdown(table: Table) -> str:
    rows, notes = table.shown()
    lines = [
        [_literal(f"{column.span} {column.title}") for column in table.columns],
        ["---:" if column.kind == "number" else ":---" for column in table.columns],
        *([_stacked(entry) for entry in row] for row in rows),
    ]
    grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join([_literal(table.caption), grid, *map(_literal, notes)]) + "\n"


def _stacked(entry: Entry) -> str:
    return "<br>".join(_literal(line) for line in [entry.text + entry.mark, *entry.details] if line)


def _literal(text: str) -> str:
    # An interval's brackets make no link, and read better in the source as they are.
    escaped = re.sub(r"[\\`*_<>|~&$@]|(?<=\])[(:\[]|:(?=\S)|(?<=www)\.", r"\\\g<0>", one_line(text))
    return re.sub(r"^[#+-](?![\d.])", r"\\\g<0>", escaped)
