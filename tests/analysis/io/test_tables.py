import csv

import numpy as np
import pandas as pd
import pytest

from analysis.errors import InputError
from analysis.io.names import is_missing, name_key
from analysis.io.tables import find_column, read_table, write_csv

PLAIN = "method,tmr,pairs\nÅrc,0.7409,1200\nNa,0.5,7\n"


def read(tmp_path, content, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path, **options)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("cp1252"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", ",,\n\n,,,,\n"),
        "Table 2, RFW\n\nExported today,,\n" + PLAIN,
        "sep=;\nmethod;tmr;pairs\nÅrc;0,7409;1.200\nNa;0,5;7\n",
        ' method , tmr , pairs\n Årc , 74.09% , "1,200"\nNa, 50 %, 7',
        "method,tmr,pairs\nÅrc,7.409E-01,1200\nmethod,tmr,pairs\nNa,.5,+7\n",
    ],
)
def test_every_way_of_saving_reads_the_same(tmp_path, content):
    table = read(tmp_path, content)
    assert table.to_dict("list") == {
        "method": ["Årc", "Na"],
        "tmr": [0.7409, 0.5],
        "pairs": [1200, 7],
    }


def test_ids_stay_text_and_gaps_are_missing_in_every_column(tmp_path):
    content = "Trial,subject,code,region,fpd\n123e456,1,007,NA,N/A\n1e5,2,12,NA,0.5\n"
    table = read(tmp_path, content, text=["subject"])
    assert table.iloc[0, :3].tolist() == ["123e456", "1", "007"] and table["region"].isna().all()
    np.testing.assert_array_equal(table["fpd"], [np.nan, 0.5])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("method;tmr\nA;1,234\n", r"line 2 has '1,234' in column 'tmr'.*decimal point"),
        ("method,tmr\nA,74%\n\nB,0.7\n", r"line 4 has '0.7'.*percentages"),
        ("Title\nmethod,TMR\nA,0.7\nB,0.7 ± 0.1\n", r"line 4 has '0.7 ± 0.1' in column 'TMR'"),
        ("method;tmr\nA;0,7\nB;0,6\nC;0.5\n", r"line 4 has '0.5'"),
        ("method,tmr\nA,0.7\nB,0,7\nC,0.6\n", r"line 3 has 3 values"),
        ("A,0.7,0.5\nB,0.6,0.4\n", r"line 1 holds numbers"),
        ("tmr,tmr\n1,2\n", r"names 'tmr' twice"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(99), r"not a CSV"),
        (b"PK\x03\x04\0\0", r"not a zip"),
        ("method,tmr\nA,0.7,0.1\nB,0.6,0.2\n", r"line 2 has 3 values for 2 headers"),
        ('method,tmr\nA,0.7\n"B,0.6\nC,0.5\n"D,0.4\n', r"line 3 opens a quote"),
        ("method;tmr;a;b\nA;1.234;0,5;0.5\n", r"decimals or thousands"),
        (b"PAR1 cut short", r"table\.csv"),
        ("\n\n", r"empty"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, numeric=["tmr"])


def test_headers_are_found_whatever_their_case():
    assert find_column(["Method", "TMR (%) ↑"], "tmr") == "TMR (%) ↑"
    assert find_column(["False Matches"], "false_matches") == "False Matches"
    with pytest.raises(InputError, match="Did you mean 'fmr/African'"):
        find_column(["tmr", "fmr/African"], "fmr/afrcan")


def test_a_parquet_index_is_kept_when_it_has_a_name(tmp_path):
    frame = pd.DataFrame({"method": ["A", "B"], "tmr": [0.7, 0.6]})
    frame.set_index("method").to_parquet(tmp_path / "table.parquet")
    pd.testing.assert_frame_equal(read_table(tmp_path / "table.parquet"), frame)


def test_written_text_is_no_formula_and_reads_back_equal(tmp_path):
    frame = pd.DataFrame(
        {
            "cell": ["=1+1", "+aug", "'=quoted", 'é, "b"\nc'],
            "@note": ["-1", "@home", None, "it's"],
            "config": ["123e4567", "00ff", "None", "12"],
            "threshold": [-0.1, 1 / 3, np.nan, 1e-300],
            "seed": [-1, 0, 1, 2**40],
            "synthetic": [True, False, True, True],
            "accuracy": np.nan,
        }
    )
    path = tmp_path / "out.csv"
    write_csv(frame, path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row[:3])
    assert rows[1][3:5] == ["-0.1", "-1"]
    pd.testing.assert_frame_equal(read_table(path), frame, check_exact=True)


def test_names_are_equal_whatever_their_case_spaces_and_unicode_form():
    equal = [
        ("Métis", " ME\u0301TIS"),
        ("Li  Na", "li\xa0na"),
        ("2", "2.0"),
        ("a", "\x1b[1ma\0"),
        ("-3,0", "-3"),
    ]
    unequal = [("007", "7"), ("1.10", "1.1"), ("20", "2.0"), ("Métis", "Metis"), ("1,000", "1")]
    assert all(name_key(one) == name_key(other) for one, other in equal)
    assert all(name_key(one) != name_key(other) for one, other in unequal)


def test_what_is_missing_and_what_only_looks_so():
    assert all(map(is_missing, ["", " NA ", "n/a", "#N/A", "NaN", "<NA>", "NULL", "-", "?"]))
    assert not any(map(is_missing, ["Na", "Nan", "none", "0", "unknown"]))


def test_only_text_is_escaped_in_a_column_of_any_type(tmp_path):
    frame = pd.DataFrame(
        {
            "kind": pd.Categorical(["=a", "b", None]),
            "mixed": [-0.5, "\xa0-x", None],
            "count": pd.Series([-1, 2, None], dtype=object),
        }
    )
    write_csv(frame, path := tmp_path / "out.csv")
    assert path.read_text("utf-8-sig") == "kind,mixed,count\n'=a,-0.5,-1\nb,'\xa0-x,2\n,,\n"


@pytest.mark.parametrize("kind", ["string", "category"])
def test_numbers_that_a_parquet_file_holds_as_text_are_read(tmp_path, kind):
    frame = pd.DataFrame({"tmr": ["0.5", None, "n/a"], "fpd": None}).astype({"tmr": kind})
    frame.to_parquet(path := tmp_path / "table.parquet")
    table = read_table(path, numeric=["tmr", "fpd"])
    np.testing.assert_array_equal(table, [[0.5, np.nan], [np.nan] * 2, [np.nan] * 2])
