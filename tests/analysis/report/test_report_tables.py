import html
import re
import string
import unicodedata

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from analysis.report.tables.latex import to_latex
from analysis.report.tables.number_format import NumberFormat
from analysis.report.tables.table import Column, Entry, Table, to_markdown
from tests.analysis.report.support import compile_latex

NAMES = [
    "[a](http://b)",
    "![a](b)",
    "*a* _b_ `c` ~~d~~",
    "<b>x</b> &amp; a|b",
    r"\input{x} $y^2$ 5% #1",
    "--set ''a'' \"b\" !` ?`",
    "Müller, Çelik, Øst, Đỗ",
    "λ=0.1 Ω ς ο ≥ ±",  # noqa: RUF001
    "日本 Жук 🙂",
    "a\tb\nc\x00d",
    string.punctuation[:16],
    string.punctuation[16:],
]


def table_of(names, numbers=1):
    columns = [Column(names[0], "text"), *(Column(f"M{n}") for n in range(numbers))]
    measured = Entry("0.123", ["[0.100, 0.150]", "fair 0.100 (0.200)"])
    rows = [[Entry(name), *[measured] * numbers] for name in names]
    return Table("t", " ".join(names[:12]), columns, rows, pd.DataFrame(), names[:12])


def compiled(table, folder):
    (folder / "t.tex").write_text(to_latex(table), encoding="utf-8")
    return unicodedata.normalize("NFC", compile_latex([folder / "t.tex"]))


def test_any_name_stays_text_in_markdown():
    page = MarkdownIt("gfm-like", {"linkify": False}).render(to_markdown(table_of(NAMES)))
    assert set(re.findall(r"<(\w+)", page)) == {
        "p",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "br",
    }
    shown = [
        html.unescape(text) for text in re.findall(r'<td style="text-align:left">(.*)</td>', page)
    ]
    assert shown == [re.sub("[\t\n\0]", " ", name) for name in NAMES]


def test_any_name_stays_text_in_latex(tmp_path):
    text = compiled(table_of(NAMES), tmp_path)
    for part in ("[a](http://b)", "<b>x</b> &amp; a|b", r"\input{x} $y", "--set", "λ", "[U+65E5]"):
        assert part in text
    assert "Müller" in text


def test_a_long_wide_table_continues_over_pages_and_loses_nothing(tmp_path):
    names = [f"Method {n}, with a rather long name" for n in range(40)]
    text = compiled(table_of(names, numbers=9), tmp_path)
    assert text.count("0.123") == 40 * 9 and "(Continued.)" in text


def test_a_part_of_a_table_carries_its_own_footnotes():
    rows = [[Entry("A"), Entry("better", footnotes=[f"Caveat {n}."])] for n in (7, 8, 7)]
    table = Table("t", "", [Column("Model"), Column("Verdict")], rows, pd.DataFrame(), ["Note."])
    shown, notes = table.shown(rows[1:2])
    assert shown[0][0].text == "A" and shown[0][1].details == ["but see (2)"]
    assert notes == ["(2) Caveat 8.", "Note."]
    assert [row[0].text for row in table.shown()[0]] == ["A", "", ""]


@pytest.mark.parametrize(
    ("value", "width", "shown"),
    [
        (0.75123, 0.05, "0.751"),
        (0.99771, 0.0004, "0.99771"),
        (0.00123, 0.001, "0.00123"),
        (15.391, 9, "15.4"),
        (0.75123, np.nan, "0.7512"),
        (np.inf, np.inf, "∞"),
        (np.nan, np.nan, "n/a"),
    ],
)
def test_precision_follows_the_interval(value, width, shown):
    assert NumberFormat.of(pd.Series([value]), pd.Series([width])).number(value) == shown


def test_an_interval_that_ends_near_zero_shows_on_which_side():
    assert NumberFormat(3).interval(0.0002, 0.08, signed=True) == ["[+0.000, +0.080]"]
    assert NumberFormat(3).interval(-0.0002, 0.08, signed=True) == ["[\u22120.000, +0.080]"]
