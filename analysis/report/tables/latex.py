"""A table as booktabs floats that each fit a page."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby

from analysis.report.style import wrapped
from analysis.report.tables.latex_text import latex_text
from analysis.report.tables.table import Column, Entry, Row, Table, spans_of

# Of small type below a table's head, on the 4.8 by 7.6 inches that the article class leaves.
_PAGE_LINES, _LINE_CHARACTERS = 46, 80
_MAX_COLUMNS, _ENTRY_WIDTH, _TITLE_WIDTH = 7, 26, 12
# A compact table has room for more columns, longer names and more lines.
_COMPACT_COLUMNS, _COMPACT_WIDTH, _COMPACT_LINES = 13, 44, 60
# With more columns, a table takes the whole width of a two-column page.
_NARROW = 4


def to_latex(table: Table) -> str:
    """A table too long or too wide for one page continues in further floats."""
    parts = [(rows, columns) for columns in _column_runs(table) for rows in _row_runs(table)]
    floats = [_float(table, *part, is_first=index == 0) for index, part in enumerate(parts)]
    return "\n".join([r"% Needs \usepackage{booktabs,graphicx}", *floats])


def _column_runs(table: Table) -> list[list[int]]:
    """Each run starts with the first column, which names the rows."""
    rest = len(table.columns) - 1
    runs = -(-rest // ((_COMPACT_COLUMNS if table.is_compact else _MAX_COLUMNS) - 1))
    return [[0, *range(1 + n * rest // runs, 1 + (n + 1) * rest // runs)] for n in range(runs)]


def _row_runs(table: Table) -> Iterator[Sequence[Row]]:
    """A model's rows stay together, unless they alone are too many for a page."""
    run: list[Row] = []
    for _, same in groupby(table.rows, lambda row: row[0]):
        rows = list(same)
        for block in [rows] if _fits(table, rows) else [[row] for row in rows]:
            if run and not _fits(table, run + block):
                yield run
                run = []
            run += block
    yield run


def _fits(table: Table, rows: Sequence[Row]) -> bool:
    shown, notes = table.shown(rows)
    body = sum(0.2 + max(len(_lines(entry, table)) for entry in row) for row in shown)
    prose = sum(1 + len(text) // _LINE_CHARACTERS for text in [table.caption, *notes])
    return body + prose <= (_COMPACT_LINES if table.is_compact else _PAGE_LINES)


def _lines(entry: Entry, table: Table) -> list[str]:
    small = [line for text in entry.details for line in _wrap(text, _ENTRY_WIDTH)]
    lines = _wrap(entry.text, _COMPACT_WIDTH if table.is_compact else _ENTRY_WIDTH)
    main = [rf"\textbf{{{line}}}" if entry.tone else line for line in lines]
    if entry.mark:
        # It takes no width, so that the digits stay in line.
        main[-1] += rf"\rlap{{{latex_text(entry.mark)}}}"
    return main + [rf"{{\scriptsize {line}}}" for line in small]


@lru_cache(maxsize=4096)
def _wrap(text: str, width: int) -> tuple[str, ...]:
    return tuple(map(latex_text, wrapped(text, width, _PAGE_LINES // 2).splitlines()))


def _alignment(column: Column) -> str:
    return "r" if column.kind == "number" else "l"


def _stack(lines: Sequence[str], column: Column, anchor: str) -> str:
    body = r"\\".join(lines)
    if len(lines) < 2:
        return body
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{_alignment(column)}@{{}}}}{body}\end{{tabular}}"


def _span_lines(columns: Sequence[Column]) -> list[str]:
    cells, rules, start = [], "", 1
    for title, count in spans_of(columns):
        cells.append(rf"\multicolumn{{{count}}}{{c}}{{{latex_text(title)}}}")
        rules += rf"\cmidrule(lr){{{start}-{start + count - 1}}}" if title else ""
        start += count
    return [" & ".join(cells) + r" \\", rules] if cells else []


def _float(table: Table, rows: Sequence[Row], kept: list[int], is_first: bool) -> str:
    shown, notes = table.shown(rows)
    columns = {index: table.columns[index] for index in kept}
    titles = [_stack(_wrap(c.title, _TITLE_WIDTH), c, "b") for c in columns.values()]
    body = []
    for number, row in enumerate(shown):
        if number and row[0].text and not table.is_compact:
            body.append(r"\addlinespace[2pt]")
        entries = [_stack(_lines(row[index], table), c, "t") for index, c in columns.items()]
        body.append(" & ".join(entries) + r" \\")
    caption = latex_text(table.caption + ("" if is_first else " (Continued.)"))
    kind = "table*" if len(columns) > _NARROW else "table"
    lines = [
        rf"\begin{{{kind}}}[tbp]",
        r"\centering",
        rf"\caption{{{caption}}}" + (rf"\label{{tab:{table.name}}}" if is_first else ""),
        r"\smallskip\footnotesize\setlength{\tabcolsep}{5pt}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{@{{}}{''.join(map(_alignment, columns.values()))}}}",
        r"\toprule",
        *_span_lines(list(columns.values())),
        " & ".join(titles) + r" \\",
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\par\smallskip\scriptsize\raggedright",
        *(rf"{latex_text(note)}\par" for note in notes),
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"
