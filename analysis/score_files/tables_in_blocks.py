"""Reads a few columns of a table that may have tens of millions of rows."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from analysis.io.tables import is_parquet, with_plain_columns
from analysis.io.text_table import TextTable, read_numbers

# bob's older files have four or five columns, and no header.
_BOB = ["bio_ref_subject_id", "bio_ref_key", "probe_subject_id", "probe_key", "score"]


class ScoreTable:
    """An open table. Choose columns from `sample`, its first rows as text, then `read` them."""

    def __init__(self, source: Path | pd.DataFrame) -> None:
        self.place, self._marks = "row", set[str]()
        if isinstance(source, pd.DataFrame):
            frame = with_plain_columns(source)
            first, self._blocks = frame.head(200), lambda names: iter([frame[names]])
        elif is_parquet(source):
            batches, raw = ParquetFile(source).iter_batches, {"ignore_metadata": True}
            first = next(batches(200), pa.table({})).to_pandas(**raw)
            self._blocks = lambda own: (b.to_pandas(**raw) for b in batches(1 << 18, columns=own))
        else:
            table = TextTable(source, [_BOB, [_BOB[0], *_BOB[2:]]])
            first, self._blocks = table.sample, table.blocks
            self.place, self._marks = "line", table.marks
        self.sample = first.astype("string").fillna("")

    def read(self, numbers: Sequence[str], texts: Sequence[str]) -> pd.DataFrame:
        """Read the columns `numbers` as floats and `texts` as categories, by line or row."""
        parts: list[pa.Table] = []
        for block in self._blocks(list(dict.fromkeys([*numbers, *texts]))):
            start = 0 if self.place == "line" else 1 + sum(map(len, parts))
            block.index = (block.index + start).rename(self.place)
            columns = {name: _floats(block[name], self._marks) for name in numbers}
            for name in texts:
                cells = block[name].astype("string") if block[name].dtype == object else block[name]
                columns[name] = pa.array(cells).cast("large_utf8").fill_null("").dictionary_encode()
            parts.append(pa.table(columns | {"": block.index.to_numpy()}))
        return pa.concat_tables(parts).to_pandas().set_index("").rename_axis(self.place)


def _floats(cells: pd.Series, marks: set[str]) -> pa.Array:
    with suppress(pa.ArrowException):  # plain numbers, the usual case, are simply cast
        # Beside decimal commas a point may mark thousands, so it is made to fail the cast.
        plain = cells.str.replace(".", "?").str.replace(",", ".") if "," in marks else cells
        return pa.array(plain).cast(pa.float64())
    return pa.array(read_numbers(cells, marks).astype(float))
