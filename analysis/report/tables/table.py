"""A table of the report, which a page, LaTeX, Markdown and CSV all show."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import pandas as pd

from analysis.report.style import one_line


@dataclass(frozen=True)
class Column:
    """A column's title, and the kind of content, which decides its alignment and wrapping."""

    title: str
    kind: Literal["text", "word", "number"] = "number"
    """`text` may wrap over lines, and `word` may not."""


@dataclass(frozen=True)
class Entry:
    """What one row shows in one column."""

    text: str
    details: Sequence[str] = ()
    """Smaller lines below the text, such as its interval."""
    footnotes: Sequence[str] = ()
    tone: str = ""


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

    @cached_property
    def footnotes(self) -> dict[str, int]:
        sentences = dict.fromkeys(n for row in self.rows for entry in row for n in entry.footnotes)
        return {sentence: number for number, sentence in enumerate(sentences, 1)}

    def shown(self, rows: Sequence[Row] | None = None) -> tuple[list[Row], list[str]]:
        """These rows, or all, and their notes. A first entry that repeats is left blank."""
        rows, numbers = self.rows if rows is None else rows, self.footnotes

        def marked(entry: Entry) -> Entry:
            marks = ", ".join(map(str, sorted(numbers[sentence] for sentence in entry.footnotes)))
            details = [*entry.details, f"but see ({marks})"] if marks else entry.details
            return Entry(entry.text, details, tone=entry.tone)

        shown: list[Row] = [
            [Entry("") if index and row[0] == rows[index - 1][0] else row[0], *map(marked, row[1:])]
            for index, row in enumerate(rows)
        ]
        used = {note for row in rows for entry in row for note in entry.footnotes}
        notes = [f"({number}) {note}" for note, number in numbers.items() if note in used]
        return shown, [*notes, *self.notes]


def to_markdown(table: Table) -> str:
    rows, notes = table.shown()
    lines = [
        [_literal(column.title) for column in table.columns],
        ["---:" if column.kind == "number" else ":---" for column in table.columns],
        *([_stacked(entry) for entry in row] for row in rows),
    ]
    grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join([_literal(table.caption), grid, *map(_literal, notes)]) + "\n"


def _stacked(entry: Entry) -> str:
    return "<br>".join(_literal(line) for line in [entry.text, *entry.details] if line)


def _literal(text: str) -> str:
    # An interval's brackets make no link, and read better in the source as they are.
    escaped = re.sub(r"[\\`*_<>|~&$@]|(?<=\])[(:\[]|:(?=\S)|(?<=www)\.", r"\\\g<0>", one_line(text))
    return re.sub(r"^[#+-](?![\d.])", r"\\\g<0>", escaped)
